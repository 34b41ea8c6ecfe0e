"""Where problems come from: data files, named datasets and built-in generators.

A task is `function(**settings)`, returning a `Task`, or problems of which some are then held out.
"""

from jaxrl.errors import JaxrlError
from jaxrl.pieces import Library
from jaxrl.problem import Task
from jaxrl.tasks import (
    annotated,
    composition,
    esoteric,
    gym,
    mazes,
    programs,
    rewriting,
    seeded,
    sketches,
    skills,
    sparring,
    targets,
    toys,
    wiki,
    worded,
)
from jaxrl.tasks.digits import distinct_digits, reverse_digits, smallest_number
from jaxrl.tasks.knights_knaves import knights_knaves
from jaxrl.tasks.line_fits import line_fits
from jaxrl.tasks.products import products


def none() -> Task:
    raise JaxrlError("There is nothing to train on. Set --config.data.path=FILE, or a task.")


TASKS: Library = {
    task.__name__: task
    for task in (
        *(none, distinct_digits, reverse_digits, smallest_number, products, line_fits),
        *(knights_knaves, composition.composition, mazes.mazes, esoteric.esoteric),
        *(toys.dates, toys.timelines, toys.circuits, toys.domains),
        *(annotated.partly_labelled, annotated.question_formats, annotated.digit_variants),
        *(annotated.digit_steps, annotated.tagged_digits),
        *(annotated.digit_pairs, annotated.poor_solutions, annotated.thought_digits),
        *(annotated.digit_retries, annotated.digit_rubrics, annotated.digit_habits),
        *(annotated.wordy_digits, annotated.digit_paraphrases, annotated.digit_verdicts),
        *(annotated.digit_judgements, annotated.digit_reactions, annotated.digit_modes),
        *(annotated.digit_topics, programs.tiny_programs, programs.tiny_tests, programs.snippets),
        *(programs.tables, programs.records, programs.lookups, programs.three_verifiers),
        *(sketches.counting, sketches.free_words, sketches.forms, sketches.sums, sketches.boxes),
        *(sketches.corridors, sketches.formulas, gym.reasoning_gym),
        *(worded.edits, worded.tutoring, worded.dialogues, worded.prompted_labels),
        *(seeded.seeds, seeded.consultations, wiki.wiki),
        *(targets.reach_target, rewriting.rewrite_prover, skills.skill_mix),
        *(sparring.digit_roles, sparring.one_line_bugs, sparring.add_constraints),
        sparring.wiki_targets,
    )
}
