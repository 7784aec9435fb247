"""The best upper set of each block of any partial order, as a minimum cut (Picard 1976).

Gains flow up the edges, without limit, to cancel losses. The points from which no loss that remains
can be reached are the best upper set. The flow is found by pushing and relabelling at all points at
once (Goldberg and Tarjan 1988), and is kept from one round of splits to the next.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxdpr.isotonic._orders.partition import Labels, Mask, Points

Flow = Float[Array, "edge problem"]

LEAST_PUSHES = 4  # between two searches for the true distances


def best_closures(
    edges: Int[Array, "2 edge"], gain: Points, label: Labels, flow: Flow
) -> tuple[Mask, Flow]:
    points, (lower, upper) = len(gain), edges
    inside = label[lower] == label[upper]
    # An edge is two arcs: one upwards, and one that takes its flow back.
    tail, head = edges.ravel(), edges[::-1].ravel()

    def at_ends(values: Array, ends: Array) -> Points:
        return jax.ops.segment_sum(values, ends, points)

    def one_further(distance: Labels, flow: Flow) -> Labels:
        is_open = jnp.concatenate([inside, flow > 0])
        nearest = jax.ops.segment_min(jnp.where(is_open, distance[head], points), tail, points)
        return jnp.minimum(nearest, points - 1) + 1

    def search(excess: Points, flow: Flow) -> tuple[Labels, Array]:
        """The number of arcs to a loss, or `points` if there is no way, and the most of those."""

        def widen(carry: tuple[Labels, Array, Array]) -> tuple[Labels, Array, Array]:
            distance, depth, _ = carry
            shorter = jnp.minimum(distance, one_further(distance, flow))
            return shorter, depth + 1, (shorter < distance).any()

        start = jnp.where(excess < 0, 0, points).astype(jnp.int32), jnp.int32(0), jnp.bool(True)
        return lax.while_loop(lambda carry: carry[2], widen, start)[:2]

    def push(_: Array, carry: tuple[Points, Flow, Labels]) -> tuple[Points, Flow, Labels]:
        excess, flow, distance = carry
        spare = jnp.where(distance < points, jnp.maximum(excess, 0), 0)
        capacity = jnp.concatenate([jnp.where(inside, spare[lower], 0), flow])
        capacity = jnp.where(distance[tail] > distance[head], capacity, 0)
        room = at_ends(capacity, tail)
        # Either a point is emptied or its arcs are, and exactly so, which makes the pushes finite.
        pushed = capacity * jnp.where(spare >= room, 1, spare / room)[tail]
        up, down = jnp.split(pushed, 2)
        excess = excess - jnp.minimum(spare, room) + at_ends(pushed, head)
        flow = flow - down + up
        raised = jnp.maximum(distance, one_further(distance, flow))
        return excess, flow, jnp.where(excess < 0, 0, raised)

    def can_push(carry: tuple[Points, Flow, Labels, Array]) -> Array:
        return ((carry[0] > 0) & (carry[2] < points)).any()

    def push_and_search(carry: tuple) -> tuple:
        excess, flow, _ = lax.fori_loop(jnp.int32(0), carry[3] + LEAST_PUSHES, push, carry[:3])
        return excess, flow, *search(excess, flow)

    flow = jnp.where(inside, flow, 0)
    excess = gain + at_ends(flow, upper) - at_ends(flow, lower)
    start = excess, flow, *search(excess, flow)
    _, flow, distance, _ = lax.while_loop(can_push, push_and_search, start)
    return distance >= points, flow
