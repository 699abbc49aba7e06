//! The prompt in a terminal, and the page in a browser.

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

/// The page after its script has run, and then `actions`.
fn in_browser(scratch: &Scratch, command: &str, actions: &str) -> String {
    let page = scratch.text(&format!("{command} --format html")).stdout;
    scratch.write(
        "page.html",
        format!("{page}<script>{actions}; document.querySelectorAll('script').forEach(it => it.remove())</script>"),
    );
    scratch.shell("chromium --headless --no-sandbox --user-data-dir=profile --dump-dom page.html").exits(0).stdout
}

#[test]
fn a_page_draws_ranges_and_values_and_narrates_on_a_click() {
    let scratch = Scratch::new();
    let page = in_browser(&scratch, "$F/compiled/less.s var c a", "document.querySelector('.span.unchecked').click()");
    for part in
        ["class=\"span wrong\"", "class=\"marked\"", "a is rdi: unchecked", "step 4: 1, expected 0", "mov qword"]
    {
        assert!(page.contains(part), "no `{part}` in {page}");
    }
    let right = in_browser(&scratch, "$F/programs/less.c diff --cc 'gcc -O1'", "");
    assert!(right.contains("class=\"span right\"") && !right.contains("class=\"span wrong\""), "{right}");
    assert!(in_browser(&scratch, "$F/programs/defects.s lint", "").contains("class=\"span wrong\""));
}

#[test]
fn the_table_of_coverage_sorts() {
    let first = "document.title = document.querySelector('.figures td').textContent";
    let by_name = "document.querySelector('.figures th button').click()";
    let title = |actions: String| in_browser(&Scratch::new(), "$F/programs/journey.c stats", &actions);
    assert!(title(format!("{by_name}; {first}")).contains("<title>fill</title>"));
    assert!(title(format!("{by_name}; {by_name}; {first}")).contains("<title>twice</title>"));
}

#[test]
fn hostile_text_stays_text() {
    let (scratch, attack) = (Scratch::new(), "</script><!--<script><img src=x onerror=document.title=1>");
    scratch.write(
        "<b>.c",
        format!("int main(int n) {{\n  int c = n + 1; /* {attack} */\n  return c; // dwcheck: c = 5\n}}\n"),
    );
    let page = in_browser(&scratch, "'<b>.c' check --cc 'cc -O0'", "");
    assert!(page.contains("&lt;img src=x") && page.contains("&lt;b&gt;.c") && !page.contains("<img"), "{page}");
}
