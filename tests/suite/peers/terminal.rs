//! The prompt in a terminal.

use crate::support::Scratch;

#[test]
fn the_prompt_completes_repeats_and_survives_ctrl_c() {
    let script = r#"cc -g $F/programs/journey.c
        t() { tmux -S socket "$@"; }
        trap 't kill-server' EXIT
        shows() { for try in $(seq 300); do t capture-pane -p -S -500 | grep -qF "$1" && return; sleep 0.1; done; t capture-pane -p; false; }
        t new -d -x 120 -y 50 'dwcheck ./a.out'; shows '(dwcheck)'
        t send-keys 'b fi' Tab Enter; shows 'Breakpoint 1 at'
        t send-keys 'run loop' Enter; shows 'journey.c:13, call'
        t send-keys n Enter; shows 'journey.c:14, call'
        t send-keys Enter; shows 'journey.c:15, call'
        t send-keys Up Enter; shows 'journey.c:16, call'
        t send-keys c Enter; shows "3 one"
        t send-keys C-c; shows 'journey.c:28, call'
        t send-keys 'p tot' Tab Enter; shows 'total = 6'
        t send-keys d Enter; sleep 0.2; t send-keys 'run a b' Enter; shows "3 two"
        t send-keys C-c; shows 'Ctrl-C again'
        t send-keys C-c; shows 'The program was ended'
        t send-keys 'p argc' Enter; shows 'argc = 3'"#;
    Scratch::new().shell(script).exits(0);
}
