// The rules of td_expand_ops, one family to a file.
#pragma once

#include "compiler/rewrite/emit.h"

hlo_value td_expand_batch_norm(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_cholesky(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_eigh(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_fft(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_householder_product(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_lu(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_qr(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_ragged_dot(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_rng(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_rng_bit_generator(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_scan(td_rewriter *r, td_instruction *scan);
hlo_value td_expand_select_and_scatter(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_svd(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_topk(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_triangular_solve(td_rewriter *r, td_instruction *instruction);
hlo_value td_expand_tridiagonal_solve(td_rewriter *r, td_instruction *instruction);

// As an fft with these attributes that is not empty, but an inverse one is not divided by its length.
hlo_value td_emit_unscaled_fft(td_rewriter *r, hlo_value operand, const td_attributes *attributes);
