// The derivative of lgamma, which the C library lacks.
#pragma once

// It is computed with 113 bits, so it is slow, and keeps a double's digits even beside a root.
long double td_digamma(long double x);
