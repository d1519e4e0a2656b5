//! Parses libpq's password file.

/// The password from the first line that fits this host, port, database and user.
pub fn password(text: &str, login: [&str; 4]) -> Option<String> {
    text.lines().find_map(|line| {
        let (mut fields, mut characters) = (vec![String::new()], line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                _ => fields.last_mut()?.push(character),
            }
        }
        let fits = login.iter().zip(&fields).all(|(wanted, field)| field == "*" || field == wanted);
        if fits { fields.into_iter().nth(4) } else { None }
    })
}
