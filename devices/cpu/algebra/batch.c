#include "devices/cpu/algebra/batch.h"

#include <stdlib.h>

#include "core/base/limits.h"
#include "devices/cpu/algebra/hooks.h"
#include "devices/cpu/algebra/problem.h"

// OpenBLAS may read a little past the end of an array, so this much of a workspace is not handed out.
enum { SLACK_BYTES = 256 };

#define KIND(name) [TD__LIBRARY_ROUTINE__KIND__##name]
static td_solver *const solvers[] = {
    KIND(CHOLESKY) = td_solve_cholesky,
    KIND(LU) = td_solve_lu,
    KIND(QR) = td_solve_qr,
    KIND(HOUSEHOLDER_PRODUCT) = td_multiply_reflectors,
    KIND(EIGH) = td_solve_eigh,
    KIND(TRIANGULAR_SOLVE) = td_solve_triangular,
    KIND(SVD) = td_solve_svd,
    KIND(EIG) = td_solve_eig,
    KIND(SCHUR) = td_solve_schur,
    KIND(HESSENBERG) = td_reduce_to_hessenberg,
    KIND(TRIDIAGONAL) = td_reduce_to_tridiagonal,
    KIND(PIVOTED_QR) = td_solve_pivoted_qr,
    KIND(APPLY_REFLECTORS) = td_apply_reflectors,
    KIND(TRIDIAGONAL_SOLVE) = td_solve_tridiagonal,
};

typedef struct batch {
  td_solver *solve;
  td_problem model;  // Without addresses.
  size_t operand_count, result_count, coroutine_count, work_bytes;
  int64_t count, group;  // Of matrices: all, and how many make one problem.
  double matrix_ns;
} batch;

static td_matrix describe(const Td__LibraryArray *array) {
  int64_t rows = array->n_dimensions == 3 ? array->dimensions[1] : 1;
  int64_t columns = array->dimensions[array->n_dimensions - 1];
  return td_transposed(td_by_columns((td_type)array->element_type, NULL, columns, rows, columns));
}

static td_status prepare(td_arena *arena, const Td__LibraryRoutine *call, const void **prepared) {
  if (call->n_operands > TD_MOST_ARRAYS || call->n_results > TD_MOST_ARRAYS ||
      (!call->coroutines && call->matrix_work_bytes > TD_MAX_KERNEL_SCRATCH_BYTES))
    return td_error(TD_INTERNAL, "a routine has too many arrays, or asks for too much scratch");
  batch *made = TD_NEW(arena, batch, 1);
  *made = (batch){solvers[call->kind],
                  {.left_side = call->left_side,
                   call->lower,
                   call->unit_diagonal,
                   call->transposes,
                   call->conjugates,
                   call->lifts_pivots,
                   call->symmetrizes},
                  call->n_operands,
                  call->n_results,
                  call->coroutines,
                  call->matrix_work_bytes,
                  call->operands[0]->dimensions[0],
                  call->by_rotations ? TD_ROTATED_GROUP : 1,
                  call->matrix_ns};
  for (size_t i = 0; i < call->n_operands; i++) made->model.in[i] = describe(call->operands[i]);
  for (size_t i = 0; i < call->n_results; i++) made->model.out[i] = describe(call->results[i]);
  *prepared = made;
  if (!call->by_rotations) return td_load_lapack();
  made->solve = call->kind == TD__LIBRARY_ROUTINE__KIND__SVD ? TD_OF_BEST_LEVEL(td_rotate_to_svd)
                                                             : TD_OF_BEST_LEVEL(td_rotate_to_eigh);
  bool fits = !call->coroutines && TD_MAX(made->model.in[0].rows, made->model.in[0].columns) <= TD_MOST_ROTATED_ROWS;
  return fits ? NULL : td_error(TD_INTERNAL, "a routine's matrices are too large for rotations");
}

static void solve_one(const batch *b, void *const *slices, int64_t number, char *work) {
  td_problem problem = b->model;
  for (size_t i = 0; i < b->operand_count + b->result_count; i++) {
    td_matrix *a = i < b->operand_count ? &problem.in[i] : &problem.out[i - b->operand_count];
    int64_t bytes = a->rows * a->columns * a->entry_bytes;
    a->data = bytes ? (char *)slices[i] + number * bytes : work;
  }
  problem.count = TD_MIN(b->group, b->count - number);
  problem.work = work;
  problem.work_end = work + b->work_bytes - SLACK_BYTES;
  b->solve(&problem);
}

typedef struct coroutine {
  _Alignas(64) td_coroutine base;
  struct progress *whole;
  char *work;
  bool is_done;
} coroutine;

typedef struct progress {
  const batch *batch;
  void *const *slices;
  _Atomic int64_t next;
  coroutine *coroutines;
} progress;

static void solve_short_ones(const void *context, int64_t first_tile, int64_t end_tile, void *scratch) {
  const progress *whole = context;
  for (int64_t number = first_tile; number < end_tile; number++)
    solve_one(whole->batch, whole->slices, number * whole->batch->group, scratch);
}

static void solve_in_coroutine(void *context) {
  const coroutine *own = context;
  progress *whole = own->whole;
  for (int64_t number = 0; (number = whole->next++) < whole->batch->count;)
    solve_one(whole->batch, whole->slices, number, own->work);
}

static void resume_coroutines(const void *context, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  coroutine *coroutines = ((const progress *)context)->coroutines;
  for (int64_t i = first_tile; i < end_tile; i++) coroutines[i].is_done = td_resume_coroutine(&coroutines[i].base);
}

static td_status start_coroutines(const batch *b, td_routine_run *run) {
  progress *whole = malloc(sizeof *whole);
  coroutine *coroutines = aligned_alloc(_Alignof(coroutine), b->coroutine_count * sizeof(coroutine));
  if (!whole || !coroutines) {
    free(whole);
    free(coroutines);
    return td_out_of_memory();
  }
  *whole = (progress){b, run->slices, 0, coroutines};
  run->own = whole;
  char *work = run->slices[b->operand_count + b->result_count];
  for (size_t i = 0; i < b->coroutine_count; i++)
    coroutines[i] = (coroutine){{.run = b->coroutine_count == 1 ? run : NULL}, whole, work + i * b->work_bytes};
  for (size_t i = 0; i < b->coroutine_count; i++)
    TD_TRY(td_fiber_create(solve_in_coroutine, &coroutines[i], &coroutines[i].base.fiber));
  return NULL;
}

static int64_t tile_count(const batch *b) {
  return (b->count - 1) / b->group + 1;
}

static double whole_ns(const void *prepared) {
  const batch *b = prepared;
  return (double)tile_count(b) * b->matrix_ns;
}

static bool advance(const void *prepared, td_routine_run *run) {
  const batch *b = prepared;
  if (!b->coroutine_count)
    return td_run_pass(run, solve_short_ones, &(progress){b, run->slices}, tile_count(b), b->matrix_ns);
  if (!run->own && (run->failure = start_coroutines(b, run))) return false;
  const progress *whole = run->own;
  if (b->coroutine_count == 1) return td_resume_coroutine(&whole->coroutines->base);
  for (size_t done = 0; done < b->coroutine_count;) {
    if (!td_run_pass(run, resume_coroutines, whole, (int64_t)b->coroutine_count, TD_COROUTINE_SLICE_NS)) return false;
    while (done < b->coroutine_count && whole->coroutines[done].is_done) done++;
  }
  return true;
}

static void release(void *own) {
  progress *whole = own;
  for (size_t i = 0; i < whole->batch->coroutine_count; i++) {
    if (whole->coroutines[i].base.fiber) td_fiber_destroy(whole->coroutines[i].base.fiber);
  }
  free(whole->coroutines);
  free(whole);
}

const td_cpu_routine td_algebra_routine = {prepare, advance, release, whole_ns};
