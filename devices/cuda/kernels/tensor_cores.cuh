// One warp's block of a small matrix product. Part of every generated kernel's prelude.
//
// Which terms and which columns a lane holds does not change the product, so each lane takes
// neighbours, which it can move as one packet.

template <int kOuterStride, int kInnerStride, bool kPacked, typename Element>
struct Matrix {
  // Past `kEnd` it reads the last element again.
  template <int kEnd, int kCount>
  LOCKSTEP_INLINE void read(f32 (&to)[kCount], u32 outer, u32 inner) const {
    if constexpr (kPacked) {
      load(to, data + outer * kOuterStride + min(inner, kEnd - kCount));
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        to[i] = data[outer * kOuterStride + min(inner + i, kEnd - 1) * kInnerStride];
      }
    }
    if constexpr (sizeof(Element) == 4) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        u32 rounded;
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(to[i]));
        to[i] = __uint_as_float(rounded);
      }
    }
  }

  template <int kEnd, int kCount>
  LOCKSTEP_INLINE void write(const f32 (&from)[kCount], u32 outer, u32 inner) const {
    if constexpr (kPacked) {
      if (inner < kEnd) store(data + outer * kOuterStride + inner, from);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (inner + i >= kEnd) break;
        data[outer * kOuterStride + (inner + i) * kInnerStride] = static_cast<Element>(from[i]);
      }
    }
  }

  Element* data;
};

template <int kOuterStride, int kInnerStride, bool kPacked, typename Element>
LOCKSTEP_INLINE Matrix<kOuterStride, kInnerStride, kPacked, Element> matrix(Element* data) {
  return {data};
}

// TF32 holds every BF16 value exactly, so this one instruction serves both.
LOCKSTEP_INLINE void multiply_add(f32 (&sums)[4], f32 a0, f32 a1, f32 a2, f32 a3, f32 b0, f32 b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)),
        "r"(__float_as_uint(a3)), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}

// Adds 16 rows from m0 and 8 * kColumns columns from n0 of a[kM, kK] times b, which is [kN, kK] if
// kAlongK and else [kK, kN]. A lane takes kDepth terms at a time.
template <int kM, int kN, int kK, int kDepth, bool kAlongK, int kColumns, typename A, typename B>
LOCKSTEP_INLINE void multiply_block(f32 (&sums)[kColumns][4], u32 m0, u32 n0, A a, B b) {
  const u32 group = threadIdx.x % 32 / 4;
  const u32 n = n0 + group * kColumns;
#pragma unroll 4
  for (u32 k0 = 0; k0 < kK; k0 += 4 * kDepth) {
    const u32 k = k0 + threadIdx.x % 4 * kDepth;
    f32 upper[kDepth], lower[kDepth];
    a.template read<kK>(upper, min(m0 + group, kM - 1), k);
    a.template read<kK>(lower, min(m0 + group + 8, kM - 1), k);
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (kK % (4 * kDepth) != 0 && k + i >= kK) upper[i] = lower[i] = 0;
    }
    f32 terms[kAlongK ? kColumns : kDepth][kAlongK ? kDepth : kColumns];
#pragma unroll
    for (int i = 0; i < (kAlongK ? kColumns : kDepth); ++i) {
      if constexpr (kAlongK) {
        b.template read<kK>(terms[i], min(n + i, kN - 1), k);
      } else {
        b.template read<kN>(terms[i], min(k + i, kK - 1), n);
      }
    }
#pragma unroll
    for (int i = 0; i < kDepth; i += 2) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        multiply_add(sums[j], upper[i], lower[i], upper[i + 1], lower[i + 1],
                     kAlongK ? terms[j][i] : terms[i][j],
                     kAlongK ? terms[j][i + 1] : terms[i + 1][j]);
      }
    }
  }
}

template <int kM, int kN, int kColumns, typename C>
LOCKSTEP_INLINE void store_block(const f32 (&sums)[kColumns][4], u32 m0, u32 n0, C c) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    f32 values[kColumns];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) values[j] = sums[j][i];
    const u32 row = m0 + threadIdx.x % 32 / 4 + i / 2 * 8;
    if (row < kM) c.template write<kN>(values, row, n0 + (threadIdx.x % 4 * 2 + i % 2) * kColumns);
  }
}
