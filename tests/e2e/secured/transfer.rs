//! `consume` and `produce` with a login from the config, a Java properties file, or `-X`.

use super::*;

#[test]
fn each_way_to_give_a_login_reaches_a_cluster_behind_tls_and_sasl() {
    let guarded = Guarded::new(|mechanism, message| mechanism == "PLAIN" && message == format!("\0alice\0{SECRET}"));
    let home = guarded.home(&tag("plain", user("alice", SECRET)));
    let brokers = format!("127.0.0.1:{}", guarded.front.port());
    let jaas = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required username='alice' password='{SECRET}';"
    );
    let java = format!(
        "bootstrap.servers={brokers}\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem\nsasl.jaas.config={jaas}"
    );
    home.put(&home.path("java"), java);
    home.put(&home.path("in"), "hello\n");
    let run = |line: &str, password: &str| {
        let outcome =
            Outcome::of(&mut command(&home, &Vec::from_iter(line.split(' ')), &[("PASSWORD", password.into())]));
        assert!(!format!("{outcome:?}").contains(SECRET), "{outcome:#?}");
        outcome
    };
    let flags = format!(
        "--brokers {brokers} -X ssl.ca.location=ca.pem -X sasl.username=alice -X sasl.password=${{ENV:PASSWORD}}"
    );
    for (before, login) in ["--cluster main", "-F java", &flags].into_iter().enumerate() {
        run(&format!("produce t in {login}"), SECRET).success();
        assert_eq!(
            run(&format!("consume t --format text {login}"), SECRET).success().stdout,
            "hello\n".repeat(before + 1)
        );
    }
    let refused = run(&format!("consume t {flags}"), &format!("not-{SECRET}"));
    assert!(
        refused.code == Some(1) && refused.stderr.contains("refused the login; check the sasl.* settings"),
        "{refused:#?}"
    );
}
