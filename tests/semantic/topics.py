"""Made-up traffic in which many requests have the same answer, and no two are rewordings."""

import random

TOPICS = {
    "billing": "invoice charge refund payment receipt price",
    "shipping": "parcel courier delivery tracking warehouse address",
    "account": "password login profile username security email",
    "hardware": "battery screen keyboard cable charger speaker",
    "travel": "flight hotel luggage passport airport ticket",
}
_OTHER_WORDS = [a + b for a in ("ba", "ke", "li", "mo", "nu", "sa") for b in ("rux", "dov", "pel")]


def about(topic, rng):
    words = rng.sample(TOPICS[topic].split(), 4) + rng.sample(_OTHER_WORDS, 2)
    rng.shuffle(words)
    return " ".join(words)


def questions(count, seed=0):
    rng = random.Random(seed)
    return [about(rng.choice(list(TOPICS)), rng) for _ in range(count)]


def topic_of(question):
    words = set(question.split())
    return max(TOPICS, key=lambda topic: len(words.intersection(TOPICS[topic].split())))
