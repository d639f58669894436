# Runs the commands on its input in a shell that goes on from the previous call.
[ -d "$folder" ] || exec bash

# A terminal takes a typed tab for completion, so the folder has an exact copy of each call's input.
cat >/dev/null
number=$(($(wc -l <"$folder/statuses") + 1))

# With no state, the commands have ended their shell, as `exit` and `set -e` do.
if [ -e "$folder/state" ]; then
    mv "$folder/state" "$folder/commands"
    cat "$folder/$number" >>"$folder/commands"
    # After the last, the shell ends as a script's does, with its EXIT trap.
    [ -e "$folder/$((number + 1))" ] && cat >>"$folder/commands" <<EOF_SAVE
{
    __status=\$?
    echo 'unset -v \$(compgen -e); shopt -s extglob'
    printf 'cd -- %q\n' "\$PWD"
    for ((__depth = \${#DIRSTACK[@]} - 1; __depth > 0; __depth--)); do
        printf 'pushd -n -- %q >/dev/null\n' "\${DIRSTACK[__depth]}"
    done
    compgen -v | while IFS= read -r __name; do
        case \$__name in
            __status | __depth | __name | _ | BASH | BASH_* | BASHOPTS | BASHPID | SHELLOPTS | UID | EUID | PPID | GROUPS) ;;
            RANDOM | SRANDOM | EPOCHSECONDS | EPOCHREALTIME | LINENO | PIPESTATUS | FUNCNAME | DIRSTACK | HISTCMD) ;;
            *) declare -p "\$__name" || : ;;
        esac
    done
    declare -f; alias -p; umask -p; trap -p; shopt -p; set +o
    ((\$# == 0)) || { printf 'set --'; printf ' %q' "\$@"; echo; }
    echo "(exit \$__status) && :"
    trap - EXIT
    exit "\$__status"
} >|$(printf %q "$folder/state") 2>/dev/null
EOF_SAVE
    # To a file, since a terminal would start pagers, and a process that is left running would hold a pipe open.
    bash "$folder/commands" </dev/null >"$folder/output" 2>&1
    status=$?
    cat "$folder/output"
else
    echo "Not run, as the shell has ended."
    status=$(tail -n 1 "$folder/statuses")
fi
echo "$status" >>"$folder/statuses"
exit "$status"
