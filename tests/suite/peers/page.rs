//! The page in a browser.

use crate::support::Scratch;

/// `go` follows a link or goes back, and waits for the view. `isInView` is true of a row that needs no scrolling.
const HELPERS: &str = "
    const $ = selector => document.querySelector(selector), $$ = selector => [...document.querySelectorAll(selector)];
    const go = move => new Promise(done => { addEventListener('hashchange', done, { once: true }); move(); });
    const type = (input, text) => { input.value = text; input.dispatchEvent(new Event(input.oninput ? 'input' : 'change')); };
    function isInView(row) {
      const [own, pane] = [row, row.closest('.pane')].map(it => it.getBoundingClientRect());
      return own.top >= pane.top && own.bottom <= Math.min(pane.bottom, innerHeight);
    }";

/// What the `actions` return, as JSON, when they are run on the page of a command in a window of some width.
fn in_browser(scratch: &Scratch, command: &str, width: u32, actions: &str) -> String {
    let page = scratch.text(&format!("{command} --format html")).stdout;
    let script = format!(
        "{HELPERS} (async () => {{ {actions} }})().catch(String).then(it => document.title = `RESULT${{JSON.stringify(it)}}`)"
    );
    scratch.write("page.html", format!("{page}<script>{script}</script>"));
    // Chromium's sandbox does not work for root.
    let sandbox = if scratch.shell("id -u").stdout.trim() == "0" { "--no-sandbox" } else { "" };
    let browser = format!(
        "chromium --headless {sandbox} --no-first-run --disable-background-networking --disable-component-update \
         --user-data-dir=profile --window-size={width},900 --virtual-time-budget=20000 --dump-dom page.html"
    );
    let dump = scratch.shell(&browser).exits(0).stdout;
    dump.split("<title>RESULT").nth(1).unwrap().split("</title>").next().unwrap().into()
}

#[test]
fn a_finding_leads_to_its_line_its_range_and_its_rule_and_back() {
    let actions = "
        $('.findings a').focus();
        await go(() => $('.findings a').click());
        const finding = [location.hash, $('.source .focus td').textContent, $('.focus .span').className];
        const samples = $$('.sample.wrong title').map(it => it.textContent)[0];
        await go(() => $('main .links a').click());
        const rule = $('h2').textContent;
        await go(() => history.back());
        await go(() => history.back());
        return [finding, samples, rule, document.activeElement.hash == finding[0]];";
    assert_eq!(
        in_browser(&Scratch::new(), "$F/compiled/less.s var c a", 1280, actions),
        r##"[["#/finding/wrong-value/compare/c/less.c/4","4","span wrong first selected"],"step 4: 1, expected 0","wrong-value",true]"##
    );
}

#[test]
fn every_finding_of_a_real_program_is_shown_where_it_is() {
    let actions = "
        const missed = [];
        for (const finding of data.findings.filter(it => it.level != 'note' || data.findings.indexOf(it) % 10 == 0)) {
          await go(() => location.hash = finding.address);
          const rows = $$('.focus'), isMarked = finding.level != 'error' || $('.focus .span.wrong');
          const overflows = document.documentElement.scrollWidth > innerWidth;
          if (rows.length != (finding.pc ? 2 : 1) || !rows.every(isInView) || !isMarked || overflows) missed.push(finding.address);
        }
        return [data.findings.some(it => it.level == 'error'), missed, data.compilers[0].includes('clang')];";
    for width in [1280, 640] {
        let seen = in_browser(&Scratch::new(), "$F/programs/graph.cpp diff --cc 'clang++-22 -O2'", width, actions);
        assert_eq!(seen, "[true,[],true]");
    }
}

#[test]
fn every_error_in_the_c_library_has_its_range_marked() {
    let actions = "
        const errors = data.findings.filter(it => it.level == 'error'), missed = [];
        for (const finding of errors) {
          await go(() => location.hash = finding.address);
          if (!$('.focus .span.wrong')) missed.push(finding.address);
        }
        return [errors.length > 0, missed];";
    assert_eq!(in_browser(&Scratch::new(), "/lib/x86_64-linux-gnu/libc.so.6 lint", 1280, actions), "[true,[]]");
}

#[test]
fn a_check_plots_its_right_readings_too() {
    let actions =
        "await go(() => $('.findings a').click()); return [$$('.sample.right').length, $$('.sample.wrong').length];";
    assert_eq!(in_browser(&Scratch::new(), "$F/compiled/less.s check", 1280, actions), "[3,3]");
}

#[test]
fn a_comparison_plots_the_reference_s_value_and_marks_only_what_is_wrong() {
    let scratch = Scratch::new();
    let wrong = "await go(() => $('.findings a').click()); return $('.sample.wrong title').textContent.split(': ')[1];";
    let command = "$F/programs/less.c diff --no-initializers";
    assert_eq!(in_browser(&scratch, &format!("{command} --cc 'clang-22 -O2'"), 1280, wrong), r#""1, expected 0""#);
    let right = "
        await go(() => $$('nav a')[1].click());
        await go(() => $$('main a').find(it => it.textContent == 'compare').click());
        return [!!$('.span.right'), !!$('.span.wrong')];";
    assert_eq!(in_browser(&scratch, &format!("{command} --cc 'gcc -O1'"), 1280, right), "[true,false]");
}

#[test]
fn functions_of_one_name_keep_their_own_findings() {
    let scratch = Scratch::new();
    let source = |name: &str, value: u32| {
        format!(
            "static int f(int n) {{\n  return n; // dwcheck: n = {value}\n}}\nint {name}(void) {{ return f(1); }}\n"
        )
    };
    scratch.shell("mkdir a b").exits(0);
    scratch.write("a/f.c", source("one", 1)).write("b/f.c", source("two", 2));
    scratch.write("main.c", "int one(void), two(void);\nint main(void) { return one() - two(); }\n");
    scratch.shell("cc -g main.c a/f.c b/f.c").exits(0);
    let counts = "return functions.filter(it => it.function == 'f').map(it => [it.sources[0].path.slice(-5), it.findings.length]);";
    assert_eq!(in_browser(&scratch, "a.out check", 1280, counts), r#"[["b/f.c",1],["a/f.c",0]]"#);
}

#[test]
fn filters_match_only_what_is_shown() {
    let actions = "
        const count = () => $$('.findings a').length, all = count();
        type($('input'), 'DW_OP_stack_value_is_hidden');
        const none = count();
        type($('input'), '');
        type($('[name=level]'), 'error');
        const areErrors = count() < all && $$('.findings .level').every(it => it.textContent == 'error');
        type($('[name=variable]'), data.findings[0].variable);
        return [none, areErrors, count()];";
    assert_eq!(in_browser(&Scratch::new(), "$F/programs/defects.s lint", 1280, actions), "[0,true,1]");
}

#[test]
fn the_table_of_coverage_sorts_and_keeps_the_focus() {
    let actions = "
        const button = $('.sortable button'), first = () => $('.sortable td').textContent;
        button.focus();
        button.click();
        const ascending = first();
        button.click();
        const names = [ascending, first(), document.activeElement == button];
        $$('.sortable button').at(-1).click();
        return [...names, $('.sortable td:last-child').textContent.endsWith('%')];";
    assert_eq!(
        in_browser(&Scratch::new(), "$F/programs/journey.c stats", 1280, actions),
        r#"["fill","twice",true,true]"#
    );
}

#[test]
fn hostile_text_stays_text() {
    let (scratch, attack) = (Scratch::new(), "</script><!--<script><img src=x onerror=document.title=1>");
    scratch.write(
        "<b>.c",
        format!("int main(int n) {{\n  int c = n + 1; /* {attack} */\n  return c; // dwcheck: c = 5\n}}\n"),
    );
    let actions = "
        await go(() => $('.findings a').click());
        return [$('.source').textContent.includes('img src=x'), $('h1').textContent.length, $$('img').length];";
    assert_eq!(in_browser(&scratch, "'<b>.c' check --cc 'cc -O0'", 1280, actions), "[true,13,0]");
}
