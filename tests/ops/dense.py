"""Eq. 8-12 written out on full matrices in float64, with a Philox of its own. It shares no code with the op."""

import math

import numpy as np
import torch
import torch.nn.functional as F

MAX_SCORE = 1 - 2**-20


def philox(counter, key):
    """Philox4x32-10 on NumPy's unsigned integers."""
    low = np.uint64(0xFFFFFFFF)
    c = [np.asarray(word, dtype=np.uint64) for word in counter]
    for step in range(10):
        k0, k1 = (
            np.uint64((word + step * weyl) % 2**32) for word, weyl in zip(key, (0x9E3779B9, 0xBB67AE85), strict=True)
        )
        p0, p1 = np.uint64(0xD2511F53) * c[0], np.uint64(0xCD9E8D57) * c[2]
        c = [(p1 >> np.uint64(32)) ^ c[1] ^ k0, p1 & low, (p0 >> np.uint64(32)) ^ c[3] ^ k1, p0 & low]
    return c


def _words(index, row, stream, seed):
    return philox((index, row, stream, 0), (seed % 2**32, seed % 2**64 >> 32))


def _uniform(word):
    return (word // 2 + 0.5) / 2**31


def _pair_uniforms(size, seed):
    row, column = np.indices((size, size))
    return torch.from_numpy(_uniform(np.choose(column % 4, _words(column // 4, row, 0, seed))))


class Dense:
    """[N, N] matrices, indexed [dst, src]."""

    def __init__(self, case):
        self.case, nodes = case, len(case.query)
        self.group = torch.arange(nodes) if case.group is None else case.group
        self.loop = torch.eye(nodes, dtype=torch.bool)
        graph = torch.repeat_interleave(case.graph_ptr.diff())
        other = (graph[:, None] == graph) & (self.group[:, None] != self.group)
        neighbour = torch.zeros_like(other)
        neighbour[case.edges[1], case.edges[0]] = True
        member = (other | neighbour) & ~self.loop
        self.candidate = other & ~neighbour

        logit = F.leaky_relu(case.query.double()[:, None] + case.key.double(), case.negative_slope)  # Eq. 8
        self.log_total = logit.masked_fill(~member, -1e200).logsumexp(1)
        self.log_score = (logit - self.log_total[:, None]).masked_fill(~member, -1e6)  # Eq. 9
        self.cut = float(torch.tensor(case.threshold, dtype=torch.float64).logit())

    def logit(self, u):
        """The logit of Eq. 10, whose g1 - g0 is logit(1 - u)."""
        log_score = self.log_score.clamp(max=math.log(MAX_SCORE))
        logit = (log_score - (-log_score.expm1()).log() - u.logit()) / self.case.temperature
        return logit.masked_fill(self.loop, -1e4)

    def chance(self):
        """P(p-hat > T) for each candidate: the logistic distribution's tail."""
        return (self.case.temperature * (self.logit(torch.tensor(0.5)) - self.cut)).sigmoid() * self.candidate

    def pair_uniforms(self):
        u = torch.full_like(self.log_score, 0.5)
        for first, end, seed in self._graphs():
            u[first:end, first:end] = _pair_uniforms(end - first, seed)
        return u

    def skip_uniforms(self):
        """The u of the pairs on which a row's walk lands, as csrc/common/walk.h defines it, and NaN for the others."""
        case, group = self.case, self.group.tolist()
        u = torch.full_like(self.log_score, torch.nan).numpy()
        ceiling = [(math.ceil(4 * key - 0.37) + 0.37) / 4 for key in case.key.tolist()]
        ceiling = torch.tensor(ceiling, dtype=case.key.dtype).tolist()
        for first, end, seed in self._graphs():
            rows, steps = np.indices((end - first, end - first))
            gap_words, thin_words, _, _ = _words(steps, rows, 1, seed)
            line = sorted(range(first, end), key=lambda node: -ceiling[node])
            for row in range(first, end):
                outsiders = [node for node in line if group[node] != group[row]]
                at, step = -1, 0
                while at + 1 < len(outsiders):
                    bound = self._bound(row, ceiling[outsiders[max(at, 0)]])
                    gap = math.log((gap_words[row - first, step] + 0.5) / 2**32)
                    at += 1 + (int(gap / math.log1p(-bound)) if bound < 1 else 0)
                    if at < len(outsiders):
                        u[row, outsiders[at]] = bound * _uniform(thin_words[row - first, step])
                    step += 1
        return torch.from_numpy(u)

    def _bound(self, row, key):
        logit = self.case.query[row].item() + key
        log_score = max(logit, self.case.negative_slope * logit) - self.log_total[row].item()
        score = min(max(math.exp(min(log_score, 0)), 1e-37), MAX_SCORE)
        chance = score / (score + math.exp(self.case.temperature * self.cut) * (1 - score))
        mantissa, exponent = math.frexp(max(1.01 * chance, 2**-60))
        return min(math.ldexp(math.ceil(8 * mantissa) / 8, exponent), 1)

    def _graphs(self):
        graph_ptr = self.case.graph_ptr.tolist()
        return zip(graph_ptr, graph_ptr[1:], self.case.seed.tolist(), strict=False)
