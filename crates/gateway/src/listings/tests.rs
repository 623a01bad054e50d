//! One gateway pod beside what the others have put in the status.

use super::*;

fn topic() -> Topic {
    Topic::new(0, "/v1/models")
}

fn list(names: &[&str]) -> Response<Bytes> {
    Response::new(list_of("/v1/models", &Vec::from_iter(names.iter().map(|it| it.to_string()))))
}

fn from(user: &str) -> Request<()> {
    Request::get("/v1/models").header("x-user", user).body(()).unwrap()
}

fn public(names: &[&str]) -> Option<Models> {
    Some(Models::Public(names.iter().map(|it| it.to_string()).collect()))
}

#[test]
fn a_new_model_does_not_open_a_list_that_another_pod_has_found_private() {
    let mut listings = Listings::default();
    listings.note_anonymous(0, &topic(), &list(&["a"]));
    listings.set_stored(0, None, true);
    listings.note_anonymous(SECOND, &topic(), &list(&["a", "b"]));
    assert_eq!(listings.recall(&topic(), &from("bob")), Recalled::NeedsKey);
    assert_eq!(listings.models(), None);
    listings.set_stored(2 * SECOND, Some(vec!["a".into(), "b".into()]), false);
    assert_eq!(listings.models(), public(&["a", "b"]));
}

#[test]
fn the_pod_that_saw_why_a_list_was_private_sees_it_open() {
    let mut refusal = Response::new(Bytes::new());
    *refusal.status_mut() = http::StatusCode::UNAUTHORIZED;
    let mut keyed = Listings::default();
    keyed.note_anonymous(0, &topic(), &refusal);
    let mut filtered = Listings::default();
    filtered.note_answer(0, &topic(), &from("bob"), list(&[]));
    filtered.note_anonymous(0, &topic(), &list(&["a"]));

    for mut listings in [keyed, filtered] {
        assert_eq!(listings.models(), Some(Models::Private));
        listings.set_stored(0, None, true);
        listings.note_answer(SECOND, &topic(), &from("bob"), list(&["a"]));
        listings.note_anonymous(SECOND, &topic(), &list(&["a"]));
        assert_eq!(listings.models(), public(&["a"]));
        // Another pod has a reason of its own.
        assert_eq!(listings.recall(&topic(), &from("eve")), Recalled::NeedsKey);
        listings.set_stored(100 * SECOND, None, true);
        assert_eq!(listings.models(), None);
    }
}

#[test]
fn a_caller_was_shown_less_only_than_a_list_of_its_own_time() {
    for (asked_again, expected) in [(2, Some(Models::Private)), (3600, public(&["a", "b"]))] {
        let mut listings = Listings::default();
        listings.note_anonymous(0, &topic(), &list(&["a"]));
        listings.note_answer(SECOND, &topic(), &from("bob"), list(&["a"]));
        listings.note_anonymous(asked_again * SECOND, &topic(), &list(&["a", "b"]));
        assert_eq!(listings.models(), expected);
    }
}
