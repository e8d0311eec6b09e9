/* What every wrapper does. The wrappers themselves are generated, and follow this file. */

#define MOST_ARGUMENTS 14
#define NO_SUCH_FUNCTION 15 /* an error in every MPI */

/* A row of the table in mpi_table.py. `error` is the position of Fortran's ierror. */
struct function {
    uint8_t index, kind, error, begins, ends, strings;
    uint8_t count, type, own, each, all, peer, comm, root_count, root_own, root_type;
};

struct call {
    const struct binding *binding;
    enum language language;
    word *arguments;
};

/* Of a rank, a count or an array of counts. Fortran passes all by reference. */
static int64_t integer(const struct call *call, int position) {
    word value = call->arguments[position - 1];
    return call->language == FORTRAN ? *(int *)value : (int)value;
}

static int64_t count(const struct call *call, int position) {
    return call->language == LARGE_C ? call->arguments[position - 1] : integer(call, position);
}

static int64_t entry(const struct call *call, int position, int index) {
    word array = call->arguments[position - 1];
    return call->language == LARGE_C ? ((int64_t *)array)[index] : ((int *)array)[index];
}

static int64_t ask(const struct call *call, enum query query, int position) {
    union { int small; int64_t large; } answer = {.large = 0}, error;
    ((int (*)(word, void *, void *))call->binding->queries[query])(call->arguments[position - 1],
                                                                   &answer, &error);
    return query == TYPE_SIZE ? answer.large : answer.small;
}

/* Only after a call has succeeded: asking about a bad handle would end the program. */
static void measure(const struct call *call, const struct function *f) {
    if (!call->binding->can_query || (f->comm && ask(call, IS_INTER, f->comm))) {
        SET(UNSIZED + f->index, 1);
        return;
    }
    if (f->peer && integer(call, f->peer) < 0) return;
    int rank = f->own || f->root_type ? ask(call, COMM_RANK, f->comm) : 0;
    int is_root = f->root_type && rank == integer(call, f->peer);
    int own = is_root ? f->root_own : f->own, single = is_root ? f->root_count : f->count;
    int64_t elements = own ? entry(call, own, rank) : single ? count(call, single) : !f->all;
    if (f->each) elements = count(call, f->each) * ask(call, COMM_SIZE, f->comm);
    if (f->all)
        for (int n = ask(call, COMM_SIZE, f->comm); n--;) elements += entry(call, f->all, n);
    int64_t size = elements > 0 ? ask(call, TYPE_SIZE, is_root ? f->root_type : f->type) : 0;
    add_bytes(f->index, f->kind, size > 0 ? elements * size : 0);
}

static word forward(const struct binding *binding, const word *a) {
    typedef word any(word, word, word, word, word, word, word, word, word, word, word, word, word,
                     word);
    return ((any *)binding->target)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9],
                                    a[10], a[11], a[12], a[13]);
}

__attribute__((noinline)) static word intercept(struct symbol *symbol, word *arguments, void *from) {
    struct binding spare;
    struct call call = {binding_for(symbol, from, &spare), symbol->language, arguments};
    const struct function *f = symbol->function;
    if (!call.binding->target) return NO_SUCH_FUNCTION;
    /* MPI calls itself: its Fortran layer calls C, and MPI-IO calls collectives. */
    void *frame = __builtin_frame_address(0);
    if (!call.binding->is_mpi || frame < thread.frame || (f->begins ? !!record : !record) ||
        (record && record[ENDED]))
        return forward(call.binding, arguments);
    if (f->ends) {
        leave_call();
        SET(ENDED, now());
        return forward(call.binding, arguments);
    }
    /* mpi_f08 may leave ierror out, but we have to know of a failure. */
    int64_t own_error = 0;
    word *error = &arguments[f->error - 1];
    if (call.language == FORTRAN && f->type && !*error) *error = (word)&own_error;
    if (!f->begins) enter_call(f->index, frame);
    word result = forward(call.binding, arguments);
    leave_call();
    if (f->begins && !record) {
        int saved_errno = errno;
        begin_record();
        errno = saved_errno;
    } else if (f->type && record && !(call.language == FORTRAN ? *(int *)*error : (int)result)) {
        measure(&call, f);
    }
    return result;
}

#define WRAPPER(name, defined, pointer, function, language, parameters, ...)      \
    static struct symbol symbol_##name = {#name, &function, language, pointer};   \
    word defined parameters {                                                     \
        word arguments[MOST_ARGUMENTS] = {__VA_ARGS__};                           \
        return intercept(&symbol_##name, arguments, __builtin_return_address(0)); \
    }
#define MPI_3(name, function, language, parameters, ...)         \
    __attribute__((visibility("default"))) word name parameters; \
    WRAPPER(name, name, NULL, function, language, parameters, __VA_ARGS__)
#define MPI_4(name, function, language, parameters, ...)                                 \
    static word wrap_##name parameters;                                                  \
    WRAPPER(name, wrap_##name, wrap_##name, function, language, parameters, __VA_ARGS__) \
    __attribute__((used, section("mpi_4"))) static struct symbol *listed_##name = &symbol_##name;

/* As ASAN_OPTIONS does, for a job script that sets that variable anew. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}

/* The wrappers only copy their arguments, and optimizing them is most of the time to compile. */
#pragma GCC optimize("Og")
