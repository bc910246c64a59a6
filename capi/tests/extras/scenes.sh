# The checks that depend on the kernel. `run` sources this, and so does tests/real-kernel-list.
# They need expect.sh, the programs in the current directory, and `env` or an emulator in $run.
abort=134 segv=139 term=143

check_crash_settings() {
    if [ "$run" = env ]; then
        bystander=' bystander+'
    else
        echo "ignored, since qemu allows no long wait for them: the other threads' frames"
        bystander='^Thread'
    fi
    ends 0 $run ./crash errors
    ends $segv $run ./crash defaults
    has_report err '^SIGSEGV' '^#0 .* fault+' "$bystander"
    ends $segv $run ./crash descriptor
    has_report report '^#0 .* fault+'
    lacks err 'unwind-cursor report'
    ends $segv $run ./crash callback
    has_report out '^#0 .* fault+'
    ends $segv $run ./crash watchdog
    has err 'the report .* while it was being written'
    ends $segv $run ./crash alone
    has_report err '^#0 .* fault+'
    lacks err bystander
    ends $segv $run ./crash deaf
    has_report err answer
    ends 0 $run ./crash dump
    has_report err '^SIGUSR1' "$bystander"
    ends $term $run ./crash term
    has_report err '^SIGTERM'
    ends $segv $run ./crash symbolizer
    has err '^piped: #0 .* fault+'
    ends $segv $run ./crash slow-symbolizer
    has err 'the symbolizer failed'
    for order in first auto; do
        ends 0 $run ./crash $order
        lacks err 'unwind-cursor report'
    done
    ends 0 $run ./crash last
    has_report err '^SIGSEGV'
}

check_neighbours() {
    ends 3 $run ./neighbours exit
    ends $segv $run ./neighbours once
    has_report err '^SIGSEGV'
    if [ "$run" = env ]; then
        ends $segv ./neighbours raise
        has_report err '^SIGSEGV'
    else
        echo "ignored, since qemu hides a pending fault's signal: a handler that raises it again"
    fi
    ends 0 $run ./neighbours large-frame
    ends $segv $run ./neighbours alarm
    ends $segv $run ./neighbours crowd
    has err 'the report got stuck'
}

overflows() {
    ends $segv $run "$@"
    has_report err 'stack overflow' ' recurse()+'
}

check_overflows() {
    overflows ./dies overflow
    overflows ./dies main-overflow
}

check_profiler() {
    ends 0 $run ./profile
    has profile.folded ';main;.*work;spin [1-9][0-9]*$'
    lacks one-thread.folded other_thread
}
