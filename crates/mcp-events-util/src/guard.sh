#!/bin/sh
# The guard of a program that `program.rs` runs. It leads the process group in which the program starts.
#
# The first line on stdin is the program's process id. A second line dismisses the guard. If stdin closes instead, as
# it does when the parent dies, the guard ends the program and all that it started.

trap '' TERM TTIN TTOU

# Prints the id, the parent and the group of each process. A small Linux image may have no `ps`.
processes() {
    if [ ! -r /proc/self/stat ]; then
        ps -A -o pid= -o ppid= -o pgid=
        return
    fi
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" || continue
        # The fields after the name are the state, the parent and the group.
        # shellcheck disable=SC2086
        set -- ${line##*) }
        echo "${line%% *} $2 $3"
    done
}

# Adds to `groups` each group that a descendant of the program has made, as `timeout` does.
find_groups() {
    table=$(processes)
    members=' '
    known=
    while [ "$known" != "$members" ]; do
        known=$members
        # shellcheck disable=SC2086
        set -- $table
        while [ $# -ge 3 ]; do
            if has "$groups $$ " "$3" || has "$members" "$2"; then
                has "$members" "$1" || members="$members$1 "
                [ "$1" != "$3" ] || has "$groups $$ " "$1" || groups="$groups$1 "
            fi
            shift 3
        done
    done
}

has() {
    case $1 in *" $2 "*) return 0 ;; esac
    return 1
}

# A group that has ended is forgotten, since its id may be used again. Group 0 is the guard's own. It comes last,
# because SIGKILL ends the guard too.
signal() {
    living=' '
    for group in $groups; do
        kill -s "$1" -- "-$group" && living="$living$group "
    done
    groups=$living
    kill -s "$1" 0
}

echo
read -r program
read -r _ && exit

# The program may have made a group of its own, which then has its id.
groups=" $program "
find_groups
signal TERM
signal CONT
sleep 2
find_groups
signal KILL
