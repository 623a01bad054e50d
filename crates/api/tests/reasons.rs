//! Reasons between a server and a command of different releases.

use gpuscale_api::reason::{Code, Details, Reason};
use serde_json::json;

#[test]
fn a_reason_with_no_details_is_a_code_and_a_message() {
    let wire = json!({"code": "NoServer", "message": "m"});
    let reason = Reason { code: Code::NoEngine, message: "m".into(), details: Details::default() };
    assert_eq!(serde_json::from_value::<Reason>(wire.clone()).unwrap(), reason);
    assert_eq!(serde_json::to_value(&reason).unwrap(), wire);
    assert_eq!(reason.code.to_string(), "NoServer");
}

#[test]
fn a_word_of_a_later_release_is_kept() {
    let wire = json!({"code": "Asleep", "message": "m", "source": "Gateway"});
    let reason: Reason = serde_json::from_value(wire.clone()).unwrap();
    assert_eq!(reason.code.to_string(), "Asleep");
    assert_eq!(serde_json::to_value(&reason).unwrap(), wire);
}

#[test]
fn every_released_code_is_still_known_under_its_name() {
    let released = "UnknownMetric NoSuchObject NoMatch NoPods NoObjects AmbiguousService NoneReady \
        NoRecommendation Pending Loading ContainerDown Finished Terminating NoGpu NoContainer \
        NoSource Untrusted NotReadYet Unreadable Frozen NoGpuMetrics NamesNoPods NotAttributed \
        MixedNode NotNamed Unsupported NoServer ServerLacks Dropped OldSamples NoSampleSinceStart";
    for name in released.split(' ') {
        let code: Code = serde_json::from_value(json!(name)).unwrap();
        assert!(!matches!(code, Code::Other(_)) && code.to_string() == name, "{name}");
    }
}
