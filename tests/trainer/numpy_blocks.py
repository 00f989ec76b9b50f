"""The Conformer and E-Branchformer blocks from their equations: one unpadded sequence [frames, width], with loops."""

import numpy as np
from scipy.special import erf, expit, softmax


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def layer_norm(w, name, x):
    standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    return standard * w[f"{name}.weight"] + w[f"{name}.bias"]


def swish(x):
    return x * expit(x)


def half_feed_forward(w, name, x):
    return x + linear(w, f"{name}.4", swish(linear(w, f"{name}.1", layer_norm(w, f"{name}.0", x)))) / 2


def depthwise(w, name, x):
    taps, out = w[f"{name}.weight"][:, 0], np.zeros_like(x)
    for t, s in np.ndindex(len(x), len(x)):
        if 0 <= (tap := s - t + taps.shape[1] // 2) < taps.shape[1]:
            out[t] += taps[:, tap] * x[s]
    return out + w.get(f"{name}.bias", 0)


def sinusoid(position, width):
    return np.array([(np.cos if k % 2 else np.sin)(position / 10_000 ** (k // 2 * 2 / width)) for k in range(width)])


def attention(w, x, heads, relative):
    q, k, v = (linear(w, f"attention.{role}", x).reshape(len(x), heads, -1) for role in ("query", "key", "value"))
    scores = np.zeros((heads, len(x), len(x)))
    for i, j in np.ndindex(len(x), len(x)):
        scores[:, i, j] = (q[i] * k[j]).sum(1)
        if relative:  # Transformer-XL's three further terms
            r = linear(w, "attention.distance", sinusoid(i - j, x.shape[1])).reshape(heads, -1)
            u, b = w["attention.content_bias"][:, 0], w["attention.distance_bias"][:, 0]
            scores[:, i, j] += (q[i] * r + u * k[j] + b * r).sum(1)
    answers = np.einsum("hij,jhs->ihs", softmax(scores / np.sqrt(q.shape[2]), axis=2), v)
    return linear(w, "attention.output", answers.reshape(len(x), -1))


def conformer(w, x, heads):
    x = half_feed_forward(w, "before", x)
    x = x + attention(w, layer_norm(w, "attention_norm", x), heads, relative=True)
    content, gate = np.split(linear(w, "gated.1", layer_norm(w, "gated.0", x)), 2, axis=1)
    local = depthwise(w, "depthwise", content * expit(gate))
    local = (local - w["batch_norm.means"][0]) / np.sqrt(w["batch_norm.variances"][0] + 1e-5)
    x = x + linear(w, "pointwise", swish(local * w["batch_norm.weight"] + w["batch_norm.bias"]))
    return layer_norm(w, "final_norm", half_feed_forward(w, "after", x))


def e_branchformer(w, x, heads):
    x = half_feed_forward(w, "before", x)
    wide = linear(w, "widen.1", layer_norm(w, "widen.0", x))
    content, gate = np.split(wide * (1 + erf(wide / np.sqrt(2))) / 2, 2, axis=1)
    local = linear(w, "after_gate", content * depthwise(w, "gate", layer_norm(w, "gate_norm", gate)))
    both = np.hstack([attention(w, layer_norm(w, "attention_norm", x), heads, relative=False), local])
    x = x + linear(w, "merge", both + depthwise(w, "merge_convolution", both))
    return layer_norm(w, "final_norm", half_feed_forward(w, "after", x))
