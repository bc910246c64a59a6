# For scripts that run a program and look at what it wrote. They source this.
ulimit -c 0

fail() {
    echo "FAILED: $1" >&2
    head -n 100 out err >&2
    exit 1
}

# Runs a command that must end with status $1, and leaves what it wrote in ./out and ./err.
ends() {
    wanted=$1 status=0
    shift
    # The outer redirection hides the shell's own words about a signal.
    { (exec timeout -s KILL 120 "$@" > out 2> err) || status=$?; } 2> /dev/null
    [ $status = "$wanted" ] || fail "$* ended with $status, not $wanted"
}

has() {
    grep -q -- "$2" "$1" || fail "$1 lacks: $2"
}

lacks() {
    [ -f "$1" ] && ! grep -q -- "$2" "$1" || fail "$1 has: $2"
}

# The file $1 must hold exactly one report, which is whole and matches each of the other arguments.
has_report() {
    file=$1
    shift
    [ "$(grep -c '^\*\*\* unwind-cursor report' "$file")" = 1 ] || fail "$file has not just one report"
    for pattern in '^\*\*\* end of report' "$@"; do has "$file" "$pattern"; done
}
