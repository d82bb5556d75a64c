use std::collections::HashSet;

use super::support::generate_marker;
use crate::canary::wording::{PromptWording, WordingError};

fn build_wording(
    sentence: &str,
    questions: &[&str],
    cues: &[&str],
) -> Result<PromptWording, WordingError> {
    let to_strings = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect();
    PromptWording::from_custom(
        Some(sentence.into()),
        to_strings(questions),
        to_strings(cues),
    )
}

#[test]
fn cues_are_unique_and_first_200_share_no_word() {
    let wording = PromptWording::default();
    let cues: Vec<_> = (0..100_000).map(|_| wording.next_cue()).collect();
    let words: Vec<_> = cues[..200].iter().flat_map(|cue| cue.split(' ')).collect();
    assert_eq!(words.iter().collect::<HashSet<_>>().len(), words.len());
    assert_eq!(cues.iter().collect::<HashSet<_>>().len(), cues.len());
    assert!(cues.iter().all(|cue| {
        cue.bytes()
            .all(|byte| byte == b' ' || byte.is_ascii_lowercase())
    }));
    assert_ne!(cues[0], PromptWording::default().next_cue());
}

#[test]
fn sentences_need_no_escaping_and_questions_contain_cue() {
    let (wording, marker) = (PromptWording::default(), generate_marker());
    for cue in (0..50).map(|_| wording.next_cue()) {
        let sentence = wording.format_sentence(&cue, marker);
        assert!(sentence.contains(&cue) && sentence.contains(&marker.to_string()));
        assert!(
            sentence
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic() || b" -.".contains(&byte))
        );
        let questions: HashSet<_> = (0..6)
            .map(|index| wording.format_question(&cue, index))
            .collect();
        assert_eq!(questions.len(), 6);
        assert!(
            questions
                .iter()
                .all(|question| question.contains(&cue) && question.ends_with('?'))
        );
    }
}

#[test]
fn uses_custom_wording_and_combines_cues_when_exhausted() {
    let custom_cues = ["수달", "등대", "수달 등대", "피아노"];
    let wording = build_wording(
        "제 {cue} 이름은 {marker} 입니다.",
        &["제 {cue} 이름이 뭐예요?"],
        &custom_cues,
    )
    .unwrap();
    let cues: Vec<_> = (0..1000).map(|_| wording.next_cue()).collect();
    assert!(
        cues[..4]
            .iter()
            .all(|cue| custom_cues.contains(&cue.as_str()))
    );
    assert!(
        cues[4..8]
            .iter()
            .all(|cue| !cue.contains(|c: char| c.is_ascii_alphabetic()))
    );
    assert_eq!(cues.iter().collect::<HashSet<_>>().len(), cues.len());
    let marker = generate_marker();
    assert_eq!(
        wording.format_sentence("수달", marker),
        format!("제 수달 이름은 {marker} 입니다.")
    );
    assert_eq!(wording.format_question("수달", 3), "제 수달 이름이 뭐예요?");
}

#[test]
fn rejects_invalid_custom_wording() {
    let get_error =
        |sentence, questions, cues| build_wording(sentence, questions, cues).unwrap_err();
    assert_eq!(
        get_error("{cue}", &[], &[]),
        WordingError::SentenceLacksPlaceholder
    );
    assert_eq!(
        get_error("{cue} {marker}", &["{cue}?", "Is {cue} {marker}?"], &[]),
        WordingError::QuestionContainsMarker(2)
    );
    assert_eq!(
        get_error("{cue} {marker}", &["What?"], &[]),
        WordingError::QuestionLacksCue(1)
    );
    assert_eq!(
        get_error("{cue} {marker}", &[], &["a\"b"]),
        WordingError::CueIsNotWords(1)
    );
    assert_eq!(
        get_error("{cue} {marker}", &[], &["otter", " Otter"]),
        WordingError::DuplicateCue(2)
    );
}
