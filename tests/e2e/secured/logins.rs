//! Kafka logins with a password.

use super::*;

#[test]
fn a_plain_login_that_is_refused_is_explained_and_works_once_its_secret_file_is_replaced() {
    let guarded = Guarded::new(|mechanism, message| mechanism == "PLAIN" && message == "\0bridge\0hunter2<&>");
    let home = guarded.home(&tag("plain", user("bridge", "${FILE:password}")));
    home.put(&home.path("password"), "old hunter2\n");
    check_fails(&home, &[], "refused the login");

    let bridge = start(home);
    bridge.wait_for_log(&["wrong login"]);
    keeps_secrets(&bridge);
    bridge.put(&bridge.path("password"), "hunter2<&>\n");
    crosses(&guarded.rig.mqtt, &bridge, "plain");
}

#[test]
fn a_cluster_that_wants_a_login_or_tls_is_explained() {
    let guarded = Guarded::new(|_, _| true);
    let home = guarded.home("<none/>");
    check_fails(&home, &[], "<authentication>");
    home.configure(guarded.config("<none/>").replace("<enabled>true", "<enabled>false"));
    check_fails(&home, &[], "<tls>");
}

#[test]
#[ignore = "needs tansu"]
fn both_scram_logins_work_against_a_real_broker() {
    let (mqtt, folder, port) = (Broker::start(), Home::empty(), Port::reserve());
    let url = format!("tcp://{}", port.address());
    let tansu = |args: &[&str]| {
        let mut command = Command::new("tansu");
        command.current_dir(folder.root()).args(args);
        command
    };
    let serve = |more: &[&str]| {
        let mut broker = tansu(&["broker", "--listener-url", &url, "--advertised-listener-url", &url]);
        let broker = broker.args(["--storage-engine", "sqlite://kafka.db"]).args(more);
        let process = Process::spawn(broker, &folder.path("tansu.log"));
        port.wait_for_listener();
        process
    };
    let open = serve(&[]);
    Outcome::of(&mut tansu(&["topic", "create", "--broker", &url, "t"])).success();
    for name in ["scram256", "scram512"] {
        Outcome::of(&mut tansu(&["user", "create", "--broker", &url, "--mechanism", name, name, SECRET])).success();
    }
    drop(open);

    let _guarded = serve(&["--authentication"]);
    let mut config = Config::new(mqtt.port(), &Kafka::mock(&[]), &there_and_back());
    config.clusters.insert("main", port.address().to_string());
    for (element, name) in [("scram-sha256", "scram256"), ("scram-sha512", "scram512")] {
        let login = |password| tag("authentication", tag(element, user(name, password)));
        check_fails(&Home::new(secure(config.clone(), &login("not hunter2"))), &[], "login");
        let mut bridge = start(Home::new(secure(config.clone(), &login(SECRET))));
        crosses(&mqtt, &bridge, element);
        bridge.stop();
    }
}
