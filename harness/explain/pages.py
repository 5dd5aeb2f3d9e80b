"""From a topic to its page."""

from .guides import backward_page, training_page, weights_page
from .live import Runner
from .page import Page
from .piece import piece_page
from .walkthrough import or_page

GUIDE_PAGES = {
    "or": or_page,
    "backward": backward_page,
    "training-step": training_page,
    "weights": weights_page,
}


def page_of(topic: str, runner: Runner, program: str = "gradparity") -> Page:
    if topic in GUIDE_PAGES:
        return Page(list(GUIDE_PAGES[topic](runner, program)))
    return Page(list(piece_page(runner, topic, program)))
