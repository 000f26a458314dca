"""What a text classifier would say of its training texts, had it not learned each of them.

It soon knows them by heart, through features that few other texts of their class have. Of the n
texts of a class that have a feature, each is taken to have taught it with a chance of 1 / n.
Without that text the feature would speak for another class, or be unknown if no other has it.
"""

import numpy as np
from scipy import sparse

from gatewise.arrays import Floats, Ints, length_buckets
from gatewise.interface.pipeline import Network
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline
from gatewise.tasks.shared.text.lexicon import TOKENS_IN_A_CALL, EncodedText
from gatewise.tasks.shared.text.vocabulary import UNKNOWN


def logits(
    pipeline: TextClassifyPipeline, encoded: EncodedText, codes: Ints, network: Network
) -> Floats:
    holders, kinds = _holders(pipeline, encoded, codes)
    totals, rng = holders.sum(axis=0), np.random.default_rng(0)
    result = np.empty((len(codes), len(pipeline.classes)))
    for code in np.unique(codes):
        texts, own = np.flatnonzero(codes == code), holders[[code]].toarray()[0]
        stand_ins = _stand_ins(own, totals - own, kinds, rng)
        for at in length_buckets(encoded.corpus.lengths[texts], TOKENS_IN_A_CALL):
            inputs = pipeline.lexicon.inputs(encoded, texts[at])
            tokens = inputs["tokens"]
            taught = rng.random(tokens.shape) * own[tokens] < 1
            inputs["tokens"] = np.where(taught, stand_ins[tokens], tokens)
            result[texts[at]] = network(inputs)
    return result


def _holders(
    pipeline: TextClassifyPipeline, encoded: EncodedText, codes: Ints
) -> tuple[sparse.csr_array, list[Ints]]:
    """How many texts of each class have each feature, and the features of each kind."""
    size = pipeline.lexicon.size
    holders, places = sparse.csr_array((len(pipeline.classes), size)), np.zeros(size, np.int64)
    for rows, tokens in pipeline.lexicon.run(encoded, lambda inputs: inputs["tokens"]):
        places[tokens] = np.arange(tokens.shape[2])
        held = np.unique((rows[:, None, None] * size + tokens)[tokens != UNKNOWN])
        texts, features = np.divmod(held, size)
        holders += sparse.csr_array((np.ones(len(held)), (codes[texts], features)), holders.shape)
    return holders, [np.flatnonzero(places == place) for place in np.unique(places)]


def _stand_ins(own: Floats, others: Floats, kinds: list[Ints], rng: np.random.Generator) -> Ints:
    """For each feature that other classes have too, one of its kind that only they have."""
    stand_ins = np.full(len(own), UNKNOWN)
    for features in kinds:
        theirs = features[others[features] > 0]
        shared, foreign = theirs[own[theirs] > 0], theirs[own[theirs] == 0]
        if len(foreign):
            stand_ins[shared] = rng.choice(foreign, len(shared))
    return stand_ins
