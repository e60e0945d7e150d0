//! What a harness's profile opens and keeps quiet. CMD plays the harness.

use std::net::TcpListener;
use std::process::Stdio;

use crate::servers::{PYTHON, Scripts, Server, free_port, with_prelude};
use crate::support::Background;

// A first login through the browser, then a refresh in a later run.
#[test]
fn a_login_gets_its_callback_and_its_token_lasts() {
    let (server, port) = (Server::tls(), free_port());
    let harness = format!("[harness]\nallow = ['api.test:PORT']\npublish = [{port}]\nlogin = ['.agent']");
    let sandbox = server.sandbox(&harness);
    server.put("/token", "first-token");
    let login = format!(
        r#"
        listener = socket.create_server(("127.0.0.1", {port}))
        print("http://localhost:{port}/callback?code=granted", flush=True)
        browser = listener.accept()[0]
        query = read_until(browser, b"\r\n\r\n").split()[1].decode().split("?")[1]
        open(os.path.expanduser("~/.agent/token"), "w").write(fetch(f"{{API}}/token?{{query}}")[4:])
        browser.sendall(b"HTTP/1.0 200 OK\r\n\r\nlogged in")"#
    );
    let mut command = sandbox.boxed(&[PYTHON, "-c", &with_prelude(&login)]);
    let mut run = Background(command.stdout(Stdio::piped()).spawn().unwrap());
    assert_eq!(sandbox.unboxed(&format!("curl -sS {}", run.line())).ok(), "logged in");
    assert_eq!((run.wait(), server.last().target), (0, "/token?code=granted".into()));

    let refresh =
        " print(fetch(API + '/refresh', Authorization=open(os.path.expanduser('~/.agent/token')).read()))";
    assert_eq!(sandbox.python(refresh).ok(), "200 hello");
    assert_eq!(server.last().header("authorization"), "first-token");
}

// A second run, or the host's own agent, has the callback port.
#[test]
fn a_taken_callback_port_is_only_a_notice() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let policy = format!("[harness]\npublish = [{}]", taken.local_addr().unwrap().port());
    let outcome = Server::plain().sandbox(&policy).python(" print('ran')");
    assert!(outcome.ok() == "ran" && outcome.stderr.contains("is taken on the host"), "{outcome:?}");
}

#[test]
fn telemetry_is_refused_without_a_question_or_a_mention() {
    let server = Server::plain();
    let sandbox = server.sandbox("unlisted = 'ask'\n[harness]\ntelemetry = ['other.test']");
    let outcome = sandbox.python(" print(fetch('http://other.test/')[:3])");
    assert!(outcome.ok() == "403" && !outcome.stderr.contains("denied"), "{outcome:?}");
    assert!(sandbox.events("approval").is_empty());
    assert_eq!(sandbox.net("deny")[0]["telemetry"], true);
}
