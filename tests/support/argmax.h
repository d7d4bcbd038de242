#pragma once

// The computation `best`, as JAX writes it for argmax ("GT") and argmin ("LT").
#define ARGMAX_REDUCER(type, beats)                                                                          \
  "best {\n a = " type "[] parameter(0)\n i = s32[] parameter(1)\n b = " type                                \
  "[] parameter(2)\n j = s32[] parameter(3)\n"                                                               \
  "g = pred[] compare(a, b), direction=" beats                                                               \
  "\n n = pred[] compare(a, a), direction=NE\n w = pred[] or(g, n)\n"                                        \
  "e = pred[] compare(a, b), direction=EQ\n l = pred[] compare(i, j), direction=LT\n t = pred[] and(e, l)\n" \
  "k = pred[] or(w, t)\n v = " type "[] select(w, a, b)\n p = s32[] select(k, i, j)\n r = (" type            \
  "[], s32[]) tuple(v, p)\n}\n"
