# What `copy` and its undo share. A backup is a folder. For each file that was put in place it has N.path, and N if
# that replaced something. `folders` lists the folders that were made.
fail() {
    printf '%s\n' "$1" >&2
    exit 1
}
find_backups() {
    for backups in "$HOME/.local/state/rollbook/backups" "/var/tmp/rollbook-backups-$(id -u)"; do
        if (umask 077; mkdir -p "$backups") 2>/dev/null && [ -O "$backups" ] && [ ! -L "$backups" ]; then return; fi
    done
    fail "there is no folder for backups: neither $HOME nor /var/tmp can be written to"
}
# Leaves the backup empty, so that it is safe to repeat.
restore() {
    for note in "$backup"/*.path; do
        [ -e "$note" ] || continue
        IFS= read -r file <"$note"
        old=${note%.path}
        if [ -e "$old" ] || [ -L "$old" ]; then
            temporary=${file%/*}/.rollbook-old-$ROLLBOOK_KEY
            rm -f "$temporary"
            cp -a "$old" "$temporary"
            mv -f "$temporary" "$file"
        else
            rm -f "$file"
        fi
        rm "$note"
        rm -f "$old"
    done
    if [ -e "$backup/folders" ]; then
        LC_ALL=C sort -r -o "$backup/folders" "$backup/folders"
        while IFS= read -r folder; do rmdir "$folder" 2>/dev/null || :; done <"$backup/folders"
        rm "$backup/folders"
    fi
}
