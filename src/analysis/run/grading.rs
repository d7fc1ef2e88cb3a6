//! Adds up how the requests with an `expect` fared, in all and for each question.

use std::collections::BTreeMap;

use super::digest::short_hash;
use crate::results::{Grades, Question, Request};

/// With more, those with the lowest hashes are kept. Two runs then keep the same ones.
const MAX_QUESTIONS: usize = 32_768;

#[derive(Default)]
pub struct Grading {
    pub grades: Grades,
    questions: BTreeMap<String, Question>,
}

impl Grading {
    pub fn add(&mut self, request: &Request) {
        let Some(is_correct) = request.correct else {
            return;
        };
        let mut grades = Grades::default();
        match (is_correct, request.ok) {
            (true, _) => grades.right = 1,
            (false, true) if request.was_cut() => grades.cut = 1,
            (false, true) => grades.wrong = 1,
            (false, false) => grades.failed = 1,
        }
        self.grades.add(grades);

        let entry = self.questions.entry(short_hash(&request.prompt_sha256));
        let question = entry.or_insert_with_key(|prompt| Question {
            prompt: prompt.clone(),
            place: request.place(),
            grades: Grades::default(),
        });
        question.place = question.place.min(request.place());
        question.grades.add(grades);
        if self.questions.len() > MAX_QUESTIONS {
            self.questions.pop_last();
        }
    }

    /// In the order of their places, which keeps a committed baseline's diff readable.
    pub fn questions(&self) -> Vec<Question> {
        let mut questions: Vec<Question> = self.questions.values().cloned().collect();
        questions.sort_by_key(|question| question.place);
        questions
    }
}
