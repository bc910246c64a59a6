# capi/tests/modules sources this, and so does tests/real-kernel-list.

# Runs a command that checks itself, and checks its report.
looks() {
    timeout 120 "$@" > report || return
    cat report
    found=$(sed -n 's/^#[0-9]* 0x[0-9a-f]* \([a-z_]*\)+.* \[.*\(app\|libplugin.so\)+0x.*/\1/p' report | xargs)
    case $found in *"observe plugin_inner plugin_middle plugin_enter run"*) ;; *) return 1 ;; esac
}
