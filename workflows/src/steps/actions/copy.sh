# Puts files in place. The input has, for each file, a line with its size, a line with its name, and its bytes.
# It is given: to, is_folder, mode, new_mode, owner, and backup_name (which is empty if no backup is kept).
new=.rollbook-new-$ROLLBOOK_KEY
for folder in "${TMPDIR:-/tmp}" /tmp /var/tmp "$HOME"; do
    work=$(mktemp -d "$folder/.rollbook-copy-XXXXXX" 2>/dev/null) && break
done
count=0 placed=0 backup=
clean_up() {
    status=$?
    set +e
    while [ "$count" -gt 0 ]; do
        IFS= read -r file <"$work/$count" && rm -f "${file%/*}/$new-$count"
        count=$((count - 1))
    done
    if [ "$status" != 0 ] && [ -n "$backup" ]; then (set -e; restore); fi
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 143' TERM
# The input may hold secrets, so it has a name only while it arrives.
cat >"$work/input"
exec 3<"$work/input"
rm "$work/input"
if [ -n "$backup_name" ]; then
    find_backups
    find "$backups" -mindepth 1 -maxdepth 1 -mtime +90 -exec rm -rf {} + 2>/dev/null || :
    mkdir -p "$backups/$backup_name"
    backup=$backups/$backup_name
fi
make_folder() {
    [ ! -d "$1" ] || return 0
    make_folder "$(dirname "$1")"
    [ -z "$backup" ] || printf '%s\n' "$1" >>"$backup/folders"
    [ -d "$1" ] || mkdir -m 755 "$1"
    [ -z "$owner" ] || [ -z "$is_folder" ] || case $1/ in "${to%/}"/*) chown "$owner" "$1" ;; esac
}

# Every file is written beside its place before any is moved there.
while read -r size <&3 && IFS= read -r name <&3; do
    file=$to
    if [ -n "$name" ] && { [ -n "$is_folder" ] || [ -d "$to" ] || [ "$to" != "${to%/}" ]; }; then file=${to%/}/$name; fi
    [ ! -d "$file" ] || fail "$file is a folder"
    make_folder "$(dirname "$file")"
    count=$((count + 1))
    printf '%s\n' "$file" >"$work/$count"
    temporary=${file%/*}/$new-$count
    rm -f "$temporary"
    # A file that is replaced keeps its mode and its owner.
    if [ -f "$file" ]; then cp -aL "$file" "$temporary"; kept=u+w; else (umask 077; true >"$temporary"); kept=$new_mode; fi
    case $(ls -l "$temporary") in -?-*) chmod u+w "$temporary"; kept=u-w ;; esac
    [ -z "$mode" ] || chmod 600 "$temporary"
    true >"$temporary"
    [ "$size" = 0 ] || dd bs="$size" count=1 <&3 >"$temporary" 2>"$work/errors" || fail "cannot write $file: $(cat "$work/errors")"
    [ $(($(wc -c <"$temporary"))) = "$size" ] || fail "only a part of $file has arrived"
    [ -z "$owner" ] || chown "$owner" "$temporary"
    chmod "${mode:-$kept}" "$temporary"
done

mode_and_owner() {
    set -f
    set -- $(ls -dln "$1")
    echo "$1 $3 $4"
}
while [ "$placed" -lt "$count" ]; do
    placed=$((placed + 1))
    IFS= read -r file <"$work/$placed"
    temporary=${file%/*}/$new-$placed
    if [ -n "$backup" ] && [ -e "$backup/$placed.path" ]; then
        # An earlier attempt has begun to replace it, and has kept what was there before the step.
        word=changed
    elif cmp -s "$temporary" "$file" && [ "$(mode_and_owner "$temporary")" = "$(mode_and_owner "$file")" ]; then
        # Without a backup, nothing says what an earlier attempt has done.
        if [ -z "$backup" ] && [ "$ROLLBOOK_ATTEMPT" != 1 ]; then word=changed; else word=same; fi
    else
        word=changed
        if [ -n "$backup" ]; then
            rm -f "$backup/$placed"
            if [ -e "$file" ] || [ -L "$file" ]; then cp -a "$file" "$backup/$placed"; fi
            cp "$work/$placed" "$backup/next"
            mv "$backup/next" "$backup/$placed.path"
        fi
    fi
    [ "$word" = same ] || mv -f "$temporary" "$file"
    printf '%s %s\n' "$word" "$file"
done
