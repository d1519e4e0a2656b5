use serde_json::{Value, json};

use super::{Member, Shape, check_host, parse};

fn parsed(text: &str) -> Result<Vec<Member>, String> {
    parse(text.as_bytes(), &Shape::default()).map_err(|error| error.to_string())
}

fn records(members: Vec<Member>) -> Value {
    members.into_iter().map(|member| json!([member.id, member.fields])).collect()
}

#[test]
fn every_format_gives_the_same_members() {
    for text in [
        "a\nb",
        "# fleet\r\n\r\n a # first, of two\r\nb\r\n",
        "a\rb\r",
        "hostname\na\n\nb\n",
        "\"Name\"\n\"a\"\n\"b\"\n",
        "\u{feff}Host Name,Zone\r\n# old,\"x\r\na,1\r\n,\r\nb,\"2,\n3\"\r\n# end",
        "sep=;\nzone;id\n1,5;a\n2;b\n",
        "\tname\tnote\n0\ta\tx, y, z, w\n1\tb\t\n",
        "Fleet report,,\n,,\nExported:,2026-01-02,\nname,zone,rack\na,1,2\nb,1,2\n",
        "Our fleet\nzone;host\n1;a\n2;b\n",
        "Machine,,Place,\nname,ip,zone,rack\na,1,2,3\nb,1,2,3\n",
        ",Place\nname,zone\na,1\nb,1\n",
        "Fleet report\n\"\"\nhostname\na\nb\n",
        "\"Fleet report\"\n\"hostname\"\n\"a\"\n\"b\"\n",
        "\nName\n----\na\nb\n",
        "#,name\n1,a\n2,b\n",
        r#"["a", "b"]"#,
        "\"a\"\n\"b\"\n",
        r#"[{"name": "x", "Id": "a"}, {"id": "b"}]"#,
        "{\"host\": \"a\"}\n\n# then\n{\n  \"host\": \"b\"\n}\n",
        r#"{"members": ["a", "b"]}"#,
        "---\n- a\n- {id: b}\n",
        "name: a\n---\nname: b\n",
        "[web]\na\n[db]\nb\na\n",
        "; hosts, all\na x=1\nb\n",
        "all:\n  hosts:\n    a:\n  children:\n    db:\n      hosts: {b: {x: 1}}\n",
        r#"{"_meta": {"hostvars": {"b": {}}}, "all": {"children": ["ungrouped", "w"]}, "w": {"hosts": ["a", "b"]}}"#,
    ] {
        let ids = parsed(text).map(|members| members.into_iter().map(|member| member.id).collect::<Vec<_>>());
        assert_eq!(ids, Ok(vec!["a".to_owned(), "b".to_owned()]), "{text}");
    }
}

#[test]
fn nothing_listed_is_an_empty_list() {
    for text in
        ["", " \n", "# none\n", "[]", "id,zone\n", "name\n", "[web]\n", r#"{"_meta": {"hostvars": {}}}"#]
    {
        assert_eq!(parsed(text), Ok(Vec::new()), "{text}");
    }
}

#[test]
fn odd_ids_stay_text() {
    for id in [
        "a&&$(id)",
        "-oProxyCommand=x",
        "[::1]:22",
        "fe80::",
        "007",
        "1.20",
        "NO",
        "a#b",
        "it's",
        "$(hostname)",
    ] {
        for text in [
            format!("{id}\nz"),
            format!("z\n{id}"),
            id.to_owned(),
            format!("id\n{id}"),
            json!([id]).to_string(),
        ] {
            assert!(
                parsed(&text).is_ok_and(|members| members.iter().any(|member| member.id == id)),
                "{text}"
            );
        }
    }
}

#[test]
fn what_might_drop_or_invent_a_member_names_its_line() {
    for (text, start) in [
        ("[\n{\"id\": \"a\"},\n{\"id\": \"b", "line 3: the JSON is cut off"),
        ("{\"id\": \"a\"}\n{\"id\":", "line 2: the JSON is cut off"),
        ("[\"a\"]\nerror", "line 2: this is not valid JSON"),
        ("[INFO] listing\na", "line 1: this is not valid JSON"),
        ("\n<!DOCTYPE html>\n<h1>502</h1>", "line 2: \"<!DOCTYPE html>\" looks like HTML"),
        ("warning\n[{\"id\": \"a\"}]", "line 2: "),
        ("a\nerror: token expired", "line 2: "),
        ("Error: token expired", "line 1: this looks like an error"),
        (r#"{"errors": ["denied"]}"#, "line 1: this looks like an error"),
        ("{}", "line 1: none of the fields"),
        ("null", "line 1: \"null\" looks like JSON"),
        ("[\"a\", null]", "line 1: expected an id"),
        (r#"{"name": "web", "hosts": ["a"]}"#, "line 1: the list is under `hosts`"),
        ("---\na\nb\n", "line 2: expected a list"),
        ("NAME STATUS\na Ready", "line 1: \"NAME STATUS\" looks like a heading"),
        ("  hosts (2):\n    a\n    b", "line 1: \"hosts (2):\" looks like a heading"),
        ("a b c", "line 1: \"a b c\" looks like a heading, a message or several ids"),
        ("None", "line 1: \"None\" looks like JSON, YAML or an empty answer"),
        ("[a, b]", "line 1: this is not valid JSON"),
        (
            "Server\na\nb",
            "line 1: \"Server\" looks like a heading, not like a member; if it is one, remove it or put `id: server`",
        ),
        ("private_ip\n10.0.0.1", "line 1: \"private_ip\" looks like a heading"),
        ("\"InstanceId\"\n\"i-1\"", "line 1: \"InstanceId\" looks like a heading"),
        ("Rechner\nweb-1\nweb-2", "line 1: \"Rechner\" looks like a heading"),
        ("db-1\nhostname\nweb-1", "line 1: this may be a member, but it is above the header in line 2"),
        ("Host,,Place\nname,ip,zone\na,1,2", "line 2: this looks like a second row of headings"),
        ("Server,Role,\nweb-1,host,x\nweb-2,guest,y", "line 1: this may be a member"),
        ("db-1,\nname,zone\nweb-1,a", "line 1: this may be a member"),
        ("Ares,\nname,zone\nZeus,a", "line 1: this may be a member"),
        ("Request failed\nname,zone\n", "line 1: this may be a member"),
        ("name,weight\n,kg\na,1", "line 2: a member's id is empty; fill it in"),
        ("name,cores\na,1\nGrand Total,1", "line 3: \"Grand Total\" looks like a total"),
        ("name\na\n(1 row)", "line 3: \"(1 row)\" looks like a total"),
        ("name,zone\na,1\nExported by Kim,", "line 3: \"Exported by Kim\" looks like a note"),
        ("name,zone\n#REF!,1\nb,2", "line 2: \"#REF!\" looks like a spreadsheet's error"),
        ("zone,name\n1,#N/A", "line 2: \"#N/A\" looks like a spreadsheet's error"),
        ("note,name\nx,a\ny,z,", "line 3: this row has 3 cells, but the header has 2"),
        ("No resources found.", "line 1: \"No resources found.\" looks like a message"),
        ("a\n\u{feff}b", "line 2: the id `\u{feff}b` holds the unseen character U+FEFF"),
        ("- id:\u{a0}a", "line 1: the id `id:\u{a0}a` holds the unseen character U+00A0"),
        ("```text\na\n```", "line 1: \"```text\" looks like HTML, XML or Markdown"),
        ("[web]\na\n```", "line 3: \"```\" looks like"),
        ("// exported\n[\"a\"]", "line 1: \"// exported\" looks like"),
        ("[\"a\",\n]", "line 2: this is not valid JSON"),
        ("PK\u{3}\u{4}\0", "line 1: there is a NUL"),
        ("a\nb\na", "line 3: duplicate id `a`"),
        ("a\nb\0", "line 2: there is a NUL"),
        ("a\n\u{1b}[0mb", "line 2: the id"),
        ("id,zone\n\n# c\n,1", "line 4: a member's id is empty"),
        ("id,zone\na,1\nb", "line 3: this row has 1 cells"),
        ("id\na,b", "line 2: this row has 2 cells"),
        ("id,zone\na,\"1\nb,2\n", "line 2: a quote in this row is never closed"),
        ("id,zone\na,\"1\nb,\"2\n", "line 2: a quote in this row is never closed"),
        ("id,zone\na,1\nid,zone\n", "line 3: this row repeats the header"),
        ("a,10.0.0.1\nb,10.0.0.2", "line 1: none of the fields"),
        ("server;zone\na;1", "line 1: \"server;zone\" looks like several cells"),
        (
            "id,IP Address,ip-address\n",
            "line 1: `ip_address` and another field would both be MEMBER_IP_ADDRESS",
        ),
        ("- {id: a, å: 1, ø: 2}", "line 1: `ø` and another field"),
        ("- id: a\n- name: b", "line 2: this member has no `id`"),
        ("[web]\na b", "line 2: expected `name=value`"),
        ("[web]\nw[3:1]", "line 2: `w[3:1]` is neither"),
        ("[web]\na\n[db\nb", "line 3: `[db` is neither"),
        ("w[0:9999]-[0:9999]", "line 1: there are over"),
        ("[web]\na\n[prod:children]\nwbe", "line 4: there is no group `wbe`; did you mean `web`?"),
        ("[a:children]\nb\n[b:children]\na", "line 1: groups are children of each other"),
        ("web:\n  hosts: {a: }\ndb:\n  host: {b: }", "line 4: unknown field `host`"),
    ] {
        let error = parsed(text).expect_err(text);
        assert!(error.starts_with(start), "{text}: {error}");
    }
}

#[test]
fn fields_are_text_as_typed_under_snake_case_names() {
    let members =
        parsed(r#"[{"Name": 7, "PrivateIPAddress": null, "IPv4": 1.20, "tags": {"rollbook.Key": true}}]"#)
            .unwrap();
    let variables: Vec<String> =
        members[0].variables().map(|(name, value)| format!("{name}={value}")).collect();
    let tags = r#"MEMBER_TAGS={"rollbook.Key":"true"}"#;
    assert_eq!(
        variables,
        ["MEMBER_ID=7", "MEMBER_IPV4=1.20", "MEMBER_NAME=7", "MEMBER_PRIVATE_IP_ADDRESS=", tags]
    );
    assert_eq!([members[0].text("id"), members[0].text("zone")], [Some("7".into()), None]);
}

#[test]
fn a_separator_at_the_end_of_a_line_adds_no_field() {
    for text in ["id,zone,\na,1,\n", "id,zone\na,1,\n", "id;zone;;\na;1\n"] {
        assert_eq!(parsed(text).map(records), Ok(json!([["a", {"zone": "1"}]])), "{text}");
    }
}

#[test]
fn names_that_are_like_each_other_have_no_heading() {
    for text in
        ["Zeus\nHera", "bastion\n10.0.0.1", "private-dns\nweb-1", "id\nserver\nagent", "total1\nnode2"]
    {
        assert_eq!(parsed(text).map(|members| members.len()), Ok(2), "{text}");
    }
}

#[test]
fn the_shape_names_the_field_that_holds_the_id() {
    let with_id = |text: &str| {
        parse(text.as_bytes(), &Shape { id: Some("Server".into()), ..Shape::default() }).map(records)
    };
    assert_eq!(with_id("server\na"), Ok(json!([["a", {"server": "a"}]])));
    assert_eq!(with_id("id,SERVER\n1,a"), Ok(json!([["a", {"server": "a", "listed_id": "1"}]])));
    assert!(with_id("id,sever\n1,a").unwrap_err().to_string().ends_with("did you mean `sever`?"));
    assert!(with_id("a\nb").is_err());
}

#[test]
fn an_inventory_expands_ranges_and_layers_variables() {
    let ini = "lone:2222\n[web]\nw[08:10:2] role='front end' # two\n[db]\nd-[a:b]\n[db:vars]\nrole = \"db\"\n\
               [prod:children]\nweb\ndb\n[prod:vars]\nrole=any # for now\nansible_become_pass=x\n[all:vars]\nrole=none\n";
    let yaml = "all:\n  vars: {role: none}\n  hosts: {'lone:2222': }\n  children:\n    prod:\n      vars: {role: any}\n      \
                children:\n        web: {hosts: {'w[08:10:2]': {role: front end}}}\n        \
                db: {hosts: {'d-[a:b]': }, vars: {role: db}}\n";
    let web = json!({"role": "front end", "groups": ["prod", "web"]});
    let db = json!({"role": "db", "groups": ["prod", "db"]});
    let lone = json!({"role": "none", "ansible_port": "2222", "groups": []});
    for text in [ini, yaml] {
        let expected = json!([["lone", lone], ["w08", web], ["w10", web], ["d-a", db], ["d-b", db]]);
        assert_eq!(parsed(text).map(records), Ok(expected));
    }
}

#[test]
fn an_extension_settles_the_format() {
    let ids = |text: &str, extension: &str| {
        let shape = Shape { extension: Some(extension.into()), ..Shape::default() };
        parse(text.as_bytes(), &shape).map(records).map_err(|error| error.to_string())
    };
    assert_eq!(ids("; our web hosts\nweb1\n", "INI"), Ok(json!([["web1", {"groups": []}]])));
    assert!(ids("web1\nweb2\n", "csv").unwrap_err().contains("none of the fields (web1)"));
    assert!(ids("Unauthorized\n", "ini").unwrap_err().contains("an HTTP error"));
    assert!(ids("web1;10.0.0.1\n", "ini").unwrap_err().contains("several cells"));
    assert_eq!(serde_json::from_value::<Shape>(json!({})).unwrap(), Shape::default());
}

#[test]
fn an_id_with_a_semicolon_needs_json_or_yaml() {
    for text in
        ["web1;10.0.0.1", "web1;10.0.0.1/24\nweb2;10.0.0.2/24", "name,zone\nweb1;a,b", "; hosts\nweb1"]
    {
        assert!(parsed(text).expect_err(text).contains("not like a member"), "{text}");
    }
    assert_eq!(parsed(r#"["a;b"]"#).map(records), Ok(json!([["a;b", {}]])));
}

#[test]
fn an_error_in_place_of_a_list_is_refused() {
    for (text, start) in [
        (
            r#"{"id": "unauthorized", "message": "token has expired"}"#,
            "line 1: this looks like an error, not like a member: its `message` says \"token has expired\"",
        ),
        (r#"{"name": "NotFound", "errors": [{"a": 1}], "zone": "b"}"#, "line 1: this looks like an error"),
        (
            "{\"id\": \"a\"}\n{\"id\": \"rate_limit\", \"Message\": \"wait\"}",
            "line 2: this looks like an error",
        ),
        ("[{\"id\": \"a\"}]\n{\"id\": \"x\", \"error\": \"page 2\"}", "line 2: this looks like an error"),
        (r#"{"message": "Bad credentials", "status": "401"}"#, "line 1: this looks like an error"),
        ("Unauthorized\n", "line 1: \"Unauthorized\" looks like an HTTP error"),
        ("\"Forbidden\"", "line 1: \"Forbidden\" looks like an HTTP error"),
        ("404 page not found", "line 1: \"404 page not found\" looks like an HTTP error"),
        ("HTTP/1.1 502 Bad Gateway", "line 1: \"HTTP/1.1 502 Bad Gateway\" looks like an HTTP error"),
        ("web-1\nToo many requests.", "line 2: \"Too many requests.\" looks like an HTTP error"),
        ("Invalid token.", "line 1: \"Invalid token.\" looks like a heading, a message"),
        ("error code: 1020", "line 1: \"error code: 1020\" looks like a heading, a message"),
        ("name\nweb-1\n<html>", "line 3: \"<html>\" looks like HTML"),
    ] {
        let error = parsed(text).expect_err(text);
        assert!(error.starts_with(start), "{text}: {error}");
    }
}

#[test]
fn a_member_may_have_a_message_or_be_named_like_an_error() {
    for (text, count) in [
        (r#"[{"id": "unauthorized", "message": "hello"}]"#, 1),
        (r#"{"id": "a", "error": null, "errors": []}"#, 1),
        ("{\"id\": \"a\", \"error\": \"\"}\n{\"id\": \"b\", \"error\": \"disk\"}", 2),
        ("gone\nlocked\n404\nerror-pages", 4),
        ("id\nmail server", 1),
    ] {
        assert_eq!(parsed(text).map(|members| members.len()), Ok(count), "{text}");
    }
}

#[test]
fn a_number_that_is_no_full_address_is_not_dialled() {
    for target in [
        "17",
        "10.1",
        "10.0.1",
        "0x7f000001",
        "0X7F.1",
        "010.0.0.1",
        "1.2.3.256",
        "17.",
        "root@17",
        "17:22",
        "http://u:p@17:80/a",
        "http:///17",
        "http://17\\a",
    ] {
        assert!(check_host(target).is_err(), "{target}");
    }
    assert!(check_host("http://182/health").unwrap_err().to_string().starts_with("`182` is a number"));
    for target in [
        "10.0.0.1",
        "10.0.0.1:22",
        "web-17",
        "17a",
        "17.example.com",
        "cafe",
        "::1",
        "2001:db8::1",
        "[::1]:22",
        "http://a/17@1",
        "17@a",
    ] {
        assert_eq!(check_host(target), Ok(()), "{target}");
    }
}

#[test]
fn an_inventory_may_not_give_one_host_two_addresses() {
    for (text, start) in [
        (
            "[app]\n192.0.2.10:2201\n192.0.2.10:2202",
            "line 3: the host `192.0.2.10` has two values of `ansible_port`: 2201 in line 2 and 2202 in line 3",
        ),
        (
            "[a]\nw ansible_host=x\n[b]\nw\n[c]\nw ansible_ssh_host=y",
            "line 6: the host `w` has two values of `ansible_host`: x in line 2 and y in line 6",
        ),
        (
            "[a]\nw\nw:2202",
            "line 3: the host `w` has two values of `ansible_port`: none in line 2 and 2202 in line 3",
        ),
        (
            "a:\n  hosts: {'w[1:2]:22': }\nb:\n  hosts: {w2: {ansible_port: 23}}",
            "line 4: the host `w2` has two values of `ansible_port`: 22 in line 2 and 23 in line 4",
        ),
    ] {
        let error = parsed(text).expect_err(text);
        assert!(error.starts_with(start), "{text}: {error}");
    }
    let same = parsed("[a]\nw:22\n[b]\nw\n[c]\nw ansible_port=22").map(records);
    assert_eq!(same, Ok(json!([["w", {"ansible_port": "22", "groups": ["a", "b", "c"]}]])));
}

#[test]
fn a_spreadsheets_separator_line_or_a_comment_is_never_a_member() {
    for text in ["sep=|\nname|zone\na|1", "// a=b\n[web]\na", "// x=1\n{\"id\":\"a\"}"] {
        assert!(parsed(text).is_err(), "{text}");
    }
}

#[test]
fn a_host_may_be_named_almost_like_an_error_or_a_heading() {
    for id in ["Found", "GONE", "LOCKED", "ides"] {
        assert_eq!(parsed(&format!("{id}\nb")).unwrap()[0].id, id);
    }
}
