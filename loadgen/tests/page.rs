//! The page has every part, fetches nothing, and keeps users' text as text.

mod common;

use std::process::Command;

use common::Sandbox;

const HOSTILE: &str = "</title><script>console.error('x')</script><img/src=x>\u{1b}[2J";

/// Makes a page with each command, and gives their names.
fn pages(sandbox: &Sandbox) -> [&'static str; 5] {
    let runs = [
        ("tour", "--size 1MiB --duration 30ms".into()),
        (
            "mixed",
            format!("mixed --rate 2000 --duration 300ms --rounds 2 --dir d/<i>x --label {HOSTILE}"),
        ),
        ("sweep", "sweep --max-p99 1ms --duration 50ms --rate 9000 --rounds 1".into()),
        ("compare", "compare mixed.json tour.json".into()),
        ("sweeps", "compare sweep.json sweep.json".into()),
    ];
    runs.map(|(name, run)| {
        let output = sandbox
            .command(&format!("{run} --html {name}.html --json {name}.json"))
            .output()
            .unwrap();
        let summary = String::from_utf8(output.stdout).unwrap();
        let page = sandbox.path(&format!("{name}.html"));
        assert!(summary.ends_with(&format!("Report    {}\n", page.display())), "{summary}");
        assert!(!summary.contains('\u{1b}'));
        name
    })
}

#[test]
fn each_page_has_its_charts_and_no_markup_from_users() {
    let sandbox = Sandbox::new();
    for name in pages(&sandbox) {
        let page = sandbox.text(&format!("{name}.html"));
        for part in
            ["Latency by percentile", "Records a second over time", "queue", "Settings and host"]
        {
            assert!(page.contains(part), "{name}: {part}");
        }
        for markup in ["<script", "<img", "<i>x", "src=\"", "url(", "NaN"] {
            assert!(!page.contains(markup), "{name}: {markup}");
        }
        assert_eq!(page.contains("&lt;script&gt;"), ["mixed", "compare"].contains(&name));
        assert_eq!(page.contains("against records a second"), ["sweep", "sweeps"].contains(&name));
    }
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_renders_each_page_with_no_console_message() {
    let sandbox = Sandbox::new();
    // Gives the page as rendered, and what it wrote to the console.
    let render = |name: &str| {
        let mut chromium = Command::new("chromium");
        chromium.args(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
                .split(' '),
        );
        chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", sandbox.path("profile").display()));
        let output =
            chromium.arg(sandbox.path(&format!("{name}.html"))).output().expect("chromium");
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        let console = log.lines().filter(|line| line.contains(":CONSOLE")).collect::<String>();
        (String::from_utf8(output.stdout).unwrap(), console)
    };
    for name in pages(&sandbox) {
        let (page, console) = render(name);
        assert_eq!(console, "", "{name}");
        assert!(page.matches("<svg").count() >= 3 && !page.contains("<script"), "{name}");
    }
    let broken = sandbox.text("tour.html").replace("<h1>", "<img src=absent.png><h1>");
    std::fs::write(sandbox.path("broken.html"), broken).unwrap();
    assert_ne!(render("broken").1, "", "a fetch would have been seen");
}
