//! Logins, and the password's absence from all output.

use leveret::backend::ErrorKind;
use leveret::{Container, Error};

use crate::harness::*;

on_every_broker!(a_refused_login_names_the_cause_and_no_output_has_the_password);
in_memory!(an_awkward_password_works_percent_encoded, recovers_from_logins_refused_after_start);

const PASSWORD: &str = "w1nter-carr0t";

/// The test's URL, with another login.
fn url_as(lab: &Lab, login: &str) -> String {
    format!("amqp://{login}@{}", lab.url().rsplit_once('@').expect("a URL with a login").1)
}

async fn a_refused_login_names_the_cause_and_no_output_has_the_password(lab: &Lab) {
    if lab.client().is_none() {
        lab.memory().add_user("guest", "guest");
    }
    let (logs, url) = (logs::Capture::start(), url_as(lab, &format!("guest:{PASSWORD}")));
    let broker = lab.broker_at(&url).build().unwrap();
    let builder = || Container::builder(&broker).queue("any");
    let mut output = format!("{:?} {broker:?} {:?}", lab.broker_at(&url), builder());

    let refused = builder().start_timeout(secs(1000)).start(async || {}).await.unwrap_err();
    assert_eq!(refused.kind(), Some(ErrorKind::Login), "{refused}");
    lab.go_down();
    let unreachable = broker.inspect_queue("any").await.unwrap_err();
    assert_eq!(unreachable.kind(), Some(ErrorKind::Connection), "{unreachable}");
    let malformed =
        lab.broker_at(&url_as(lab, &format!("guest:1/{PASSWORD}"))).build().unwrap_err();
    assert!(matches!(malformed, Error::Setting { name: "url", .. }), "{malformed}");

    output += &format!("{refused} {refused:?} {unreachable:?} {malformed:?} {}", logs.text());
    assert!(output.contains("chose the AMQP client"), "nothing was logged");
    let as_bytes = format!("{:?}", PASSWORD.as_bytes());
    for form in [PASSWORD, as_bytes.trim_matches(['[', ']'])] {
        assert_eq!(output.lines().find(|line| line.contains(form)), None);
    }
}

async fn an_awkward_password_works_percent_encoded(lab: &Lab) {
    lab.memory().add_user("a@b", "#$@/%");
    let broker = lab.broker_at("amqp://a%40b:%23$%40%2F%25@localhost/x%2Fy").build().unwrap();
    assert_eq!(broker.inspect_queue("any").await.unwrap(), None);
    for unescaped in ["amqp://app:#$@/%@localhost", "amqp://app:12/34@localhost"] {
        let error = lab.broker_at(unescaped).build().unwrap_err().to_string();
        assert!(error.contains("`url`") && error.contains("%23"), "{error}");
    }
}

async fn recovers_from_logins_refused_after_start(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let container = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();
    lab.memory().refuse_logins();
    lab.cut();
    sleep(secs(600)).await;
    let cause = container.health().overall.cause.unwrap();
    assert!(cause.contains("ACCESS_REFUSED"), "{cause}");
    lab.memory().allow_logins();
    lab.fill(&queue, [0]).await;
    calls.wait_succeeded(1).await;
}
