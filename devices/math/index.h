// The values of an IndexKernel. Generated CUDA kernels embed this file, after scalar.h.
#ifndef LOCKSTEP_DEVICES_MATH_INDEX_H_
#define LOCKSTEP_DEVICES_MATH_INDEX_H_

namespace lockstep::math {

// An IndexKernel with its operands.
struct Indexer {
  // In the order of IndexOf.
  enum What : unsigned char {
    kRow,
    kPosition,
    kPlace,
    kRowIfLast,
    kLastToken,
    kLane,
    kTableRow,
    kFingerprint,
    kLaterRow
  };
  static constexpr unsigned kNothing = ~0U;

  // Of the id whose first word is words[at]. `resolved` is its place among `ids`.
  LOCKSTEP_INLINE unsigned of_id(unsigned at, unsigned resolved) const {
    if (what == kFingerprint) return words[at] ^ (id_words > 1 ? words[at + 1] * 0x9E3779B1U : 0);
    const unsigned id = ids != nullptr ? ids[resolved] : words[at];
    return id == padding_id ? kNothing : first_table_row + id;
  }

  LOCKSTEP_INLINE unsigned of_token(unsigned row, unsigned position, unsigned length) const {
    if (what == kRow) return row;
    if (what == kPosition) return position;
    if (what == kPlace) return (first_row + row) * max_length + position;
    if (what == kRowIfLast) return position + 1 == length ? row : kNothing;
    // From the end, where parallel sequences line up even if `importance` has shuffled one.
    const unsigned* bounds = offsets + static_cast<unsigned long long>(row) * stride;
    const unsigned back = (length + skipped - position) * id_words;
    return back > bounds[1] - bounds[0] ? kNothing : of_id(bounds[1] - back, bounds[1] - back);
  }

  // Of one of `count` live rows, or drawn ids.
  LOCKSTEP_INLINE unsigned of_element(unsigned element, unsigned count) const {
    if (what == kLaterRow) {
      return (element + count - static_cast<int>(skipped) % static_cast<int>(count)) % count;
    }
    if (what == kLane) return list[element];
    if (what != kLastToken) return of_id(element * stride, element);
    return list[element + 1] > list[element] ? list[element + 1] - 1 : kNothing;
  }

  What what;
  // The list's data.
  const unsigned* list;
  // The bag's first offset, and first word. `stride` leads to the next row's.
  const unsigned* offsets;
  const unsigned* words;
  // Null, or what stands in for the ids.
  const unsigned* ids;
  unsigned stride;
  unsigned id_words;
  // The ids after the one that a row's last token reads. For rows, minus the shift.
  unsigned skipped;
  unsigned max_length;
  unsigned first_row;
  unsigned first_table_row;
  unsigned padding_id;
};

}  // namespace lockstep::math

#endif  // LOCKSTEP_DEVICES_MATH_INDEX_H_
