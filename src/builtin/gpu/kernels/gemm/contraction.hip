// C[m, n] = sum over k of A[m, k] * B[k, n], for each of a batch. See contraction.rs.

enum { A, B, C, WINDOW };

// An offset into each operand, and a position in A's window.
struct Place { Index at[4]; };

struct Digit {
    Divisor count;
    Place step;
};

// An index of four digits, the fastest first, and the range of it that a launch covers.
struct Axis {
    Digit digits[4];
    Index first, end;
};

struct Shape {
    Axis m, k;
    Digit n, batch;
    Index guards, limit;
};

INLINE Place advance(Place place, const Digit& digit, Index count) {
#pragma unroll
    for (int operand = 0; operand < 4; operand++)
        place.at[operand] += count * digit.step.at[operand];
    return place;
}

INLINE Place advance(Place place, const Axis& axis, Index index) {
#pragma unroll
    for (int at = 0; at < 3; at++)
        place = advance(place, axis.digits[at], take(index, axis.digits[at].count));
    return advance(place, axis.digits[3], index);
}

// Checks every padded axis at once. Each axis has a bit field whose guard bit stays set only within
// bounds. See Window in contraction.rs.
INLINE bool in_window(const Shape& shape, Index position) {
    return (~(position & (shape.limit - position)) & shape.guards) == 0;
}
