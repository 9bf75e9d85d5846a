#include "imperative/ops/blas.h"

#include "memory/os/fork.h"
#include "memory/util/compiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// CBLAS's interface, which a library that is loaded by name needs no header for.
enum { ROW_MAJOR = 101, AS_IT_IS = 111, TRANSPOSED = 112 };

typedef struct library {
  void (*sgemm)(int, int, int, int, int, int, float, const void *, int, const void *, int, float,
                void *, int);
  void (*dgemm)(int, int, int, int, int, int, double, const void *, int, const void *, int, double,
                void *, int);
  void (*sgemv)(int, int, int, int, float, const void *, int, const void *, int, float, void *,
                int);
  void (*dgemv)(int, int, int, int, double, const void *, int, const void *, int, double, void *,
                int);
  void (*set_num_threads)(int);
} library;

// OpenBLAS keeps a table with a buffer for each caller, and ends the process if it overflows.
enum { MAX_CALLERS = 48 };

typedef enum stage { ABSENT, LOADING, READY, CLOSED } stage;

static library blas;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic stage progress; // changes under the lock, like the next two
static int callers, forks;

#ifdef OL_BLAS_BUNDLED
// The package's copy is a file of its own, so it shares no state with anyone's NumPy or SciPy.
static void *open_privately(void) {
  Dl_info self;
  char path[PATH_MAX];
  if (!dladdr(&blas, &self)) return NULL;
  const char *slash = strrchr(self.dli_fname, '/');
  (void)snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - self.dli_fname) : 0,
                 self.dli_fname, OL_BLAS_LIBRARY);
  return dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}
#elif defined(LM_ID_NEWLM)
// The program may use the same file, so this instance gets a namespace of its own.
static void *open_privately(void) { return dlmopen(LM_ID_NEWLM, OL_BLAS_LIBRARY, RTLD_LAZY); }
#else
static void *open_privately(void) { return dlopen(OL_BLAS_LIBRARY, RTLD_LAZY | RTLD_LOCAL); }
#endif

// As it loads, OpenBLAS starts a thread for each further processor that the caller may run on.
static void *open_without_threads(void) {
#ifdef __linux__
  cpu_set_t allowed, current;
  const int processor = sched_getcpu();
  if (processor >= 0 && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    CPU_ZERO(&current);
    CPU_SET(processor, &current);
    sched_setaffinity(0, sizeof current, &current);
    void *handle = open_privately();
    sched_setaffinity(0, sizeof allowed, &allowed);
    return handle;
  }
#endif
  return open_privately();
}

static bool find(void *handle, const char *name, void *function) {
  void *address = dlsym(handle, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

// OpenBLAS's destructor unmaps its buffers, which daemon threads may still be using.
static void close_at_exit(void) {
  pthread_mutex_lock(&lock);
  progress = CLOSED;
  while (callers) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
}

static ol_status load(void) {
  void *handle = open_without_threads();
  if (!handle || !find(handle, OL_BLAS_PREFIX "cblas_sgemm", &blas.sgemm) ||
      !find(handle, OL_BLAS_PREFIX "cblas_dgemm", &blas.dgemm) ||
      !find(handle, OL_BLAS_PREFIX "cblas_sgemv", &blas.sgemv) ||
      !find(handle, OL_BLAS_PREFIX "cblas_dgemv", &blas.dgemv) ||
      !find(handle, OL_BLAS_PREFIX "openblas_set_num_threads", &blas.set_num_threads))
    return ol_fail(OL_ERROR_RUNTIME, "matmul: can't load OpenBLAS: %s", dlerror());
  blas.set_num_threads(1);
  if (atexit(close_at_exit) != 0) return ol_fail(OL_ERROR_MEMORY, "matmul: atexit failed");
  return OL_OK;
}

// The lock isn't held meanwhile: OpenBLAS registers a fork handler, and so may wait for a fork.
ol_status ol_blas_load(void) {
  if (OL_LIKELY(progress >= READY)) return OL_OK;
  pthread_mutex_lock(&lock);
  while (progress == LOADING) pthread_cond_wait(&changed, &lock);
  const bool is_mine = progress == ABSENT;
  if (is_mine) progress = LOADING;
  pthread_mutex_unlock(&lock);
  if (!is_mine) return OL_OK;
  const ol_status status = load();
  pthread_mutex_lock(&lock);
  if (progress == LOADING) progress = status == OL_OK ? READY : ABSENT;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return status;
}

static bool enter(void) {
  pthread_mutex_lock(&lock);
  while (forks || callers == MAX_CALLERS) pthread_cond_wait(&changed, &lock);
  const bool is_open = progress == READY;
  callers += is_open;
  pthread_mutex_unlock(&lock);
  return is_open;
}

static void leave(void) {
  pthread_mutex_lock(&lock);
  callers--;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

// A call may hold one of OpenBLAS's locks, which the child would find locked for ever.
static void await_callers(void) {
  pthread_mutex_lock(&lock);
  forks++;
  while (callers) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
}

static void admit_callers(void) {
  forks--;
  pthread_cond_broadcast(&changed);
}

static void start_afresh(void) {
  forks = 0;
  pthread_cond_init(&changed, NULL);
  if (progress == LOADING) progress = CLOSED;
}

OL_AT_LOAD void pause_at_fork(void) {
  static ol_fork_handler handler = {await_callers, &lock, admit_callers, start_afresh};
  ol_fork_register(OL_FORK_PARALLEL, &handler);
}

typedef struct storage {
  int order;
  int64_t leading; // 0 if BLAS can't express these strides
} storage;

static storage storage_of(ol_matrix matrix, int64_t rows, int64_t columns) {
  if ((matrix.column_step == 1 || columns == 1) && (matrix.row_step >= columns || rows == 1))
    return (storage){AS_IT_IS, rows == 1 ? columns : matrix.row_step};
  if ((matrix.row_step == 1 || rows == 1) && matrix.column_step >= rows)
    return (storage){TRANSPOSED, matrix.column_step};
  return (storage){0};
}

bool ol_blas_can_read(ol_matrix matrix, int64_t rows, int64_t columns) {
  const int64_t leading = storage_of(matrix, rows, columns).leading;
  return leading > 0 && leading <= INT_MAX && rows <= INT_MAX && columns <= INT_MAX;
}

static void multiply_by_column(ol_dtype dtype, const ol_product *p) {
  const storage a = storage_of(p->a, p->rows, p->depth);
  const int m = (int)(a.order == AS_IT_IS ? p->rows : p->depth);
  const int n = (int)(a.order == AS_IT_IS ? p->depth : p->rows);
  const int b_step = p->depth > 1 ? (int)p->b.row_step : 1;
  const int c_step = p->rows > 1 ? (int)p->c.row_step : 1;
  if (dtype == OL_FLOAT32)
    blas.sgemv(ROW_MAJOR, a.order, m, n, 1, p->a.data, (int)a.leading, p->b.data, b_step, 0,
               p->c.data, c_step);
  else
    blas.dgemv(ROW_MAJOR, a.order, m, n, 1, p->a.data, (int)a.leading, p->b.data, b_step, 0,
               p->c.data, c_step);
}

static void multiply_matrices(ol_dtype dtype, const ol_product *p) {
  const storage a = storage_of(p->a, p->rows, p->depth), b = storage_of(p->b, p->depth, p->columns);
  const int m = (int)p->rows, n = (int)p->columns, k = (int)p->depth;
  if (dtype == OL_FLOAT32)
    blas.sgemm(ROW_MAJOR, a.order, b.order, m, n, k, 1, p->a.data, (int)a.leading, p->b.data,
               (int)b.leading, 0, p->c.data, (int)p->c.row_step);
  else
    blas.dgemm(ROW_MAJOR, a.order, b.order, m, n, k, 1, p->a.data, (int)a.leading, p->b.data,
               (int)b.leading, 0, p->c.data, (int)p->c.row_step);
}

bool ol_blas_multiply(ol_dtype dtype, const ol_product *product) {
  if (!enter()) return false;
  const ol_product transposed = ol_product_transposed(product);
  if (product->columns == 1 || product->rows == 1)
    multiply_by_column(dtype, product->columns == 1 ? product : &transposed);
  else
    multiply_matrices(dtype, product);
  leave();
  return true;
}
