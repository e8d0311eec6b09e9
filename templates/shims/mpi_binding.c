/* Finds the function that a caller would have reached without this library.
 *
 * No mpi.h is used. Every argument of an MPI function is an integer or a pointer, and takes one
 * register or stack slot: as words they pass through unchanged, whichever MPI they are meant for.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t word;
_Static_assert(sizeof(void *) == sizeof(word), "error: it needs a 64-bit system");

enum language { C, LARGE_C, FORTRAN };
enum query { TYPE_SIZE, IS_INTER, COMM_RANK, COMM_SIZE, QUERIES };
static const char *const query_names[][QUERIES] = {
    {"PMPI_Type_size_x", "PMPI_Comm_test_inter", "PMPI_Comm_rank", "PMPI_Comm_size"},
    {"pmpi_type_size_x_", "pmpi_comm_test_inter_", "pmpi_comm_rank_", "pmpi_comm_size_"},
};

/* For the callers in one loaded object: a process may hold both an MPI and a serial stand-in. */
struct binding {
    word low, high;
    void *target, *queries[QUERIES];
    int can_query, is_mpi;
    struct binding *next;
};

struct symbol {
    const char *name;
    const struct function *function;
    enum language language;
    void *wrapper;
    struct binding *bindings;
};

struct object {
    word address; /* the one to look for; or else `wanted` is its place in the order of loading */
    int wanted, place;
    word low, high;
    struct dl_phdr_info info;
};

static int is_object(struct dl_phdr_info *info, size_t size, void *data) {
    struct object *object = data;
    object->info = (struct dl_phdr_info){info->dlpi_addr, info->dlpi_name, info->dlpi_phdr,
                                         info->dlpi_phnum};
    object->low = UINT64_MAX, object->high = 0;
    for (const ElfW(Phdr) *p = info->dlpi_phdr; p < info->dlpi_phdr + info->dlpi_phnum; p++) {
        word low = info->dlpi_addr + p->p_vaddr, high = low + p->p_memsz;
        if (p->p_type == PT_LOAD && low < object->low) object->low = low;
        if (p->p_type == PT_LOAD && high > object->high) object->high = high;
    }
    return ++object->place == object->wanted ||
           (object->address >= object->low && object->address < object->high);
}

static struct object find_object(const void *address, int place) {
    struct object object = {(word)address, place};
    if (!dl_iterate_phdr(is_object, &object))
        object.low = (word)address, object.high = object.low + 1, object.info.dlpi_name = NULL;
    return object;
}

static int loaded_at_start = INT_MAX;
__attribute__((constructor)) static void count_objects(void) {
    loaded_at_start = find_object(NULL, 0).place;
}

/* In an object and in those it needs. One that has it stays loaded, so the address stays good. */
static void *look_in(struct object object, const char *name) {
    const char *path = object.info.dlpi_name;
    void *handle = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = handle ? dlsym(handle, name) : NULL;
    if (found && find_object(found, 0).low == find_object(&loaded_at_start, 0).low) found = NULL;
    if (handle && !found) dlclose(handle);
    return found;
}

static void *find_target(const char *name, struct object caller) {
    void *found = dlsym(RTLD_NEXT, name);
    /* What dlopen loaded has a scope of its own, which goes before whatever became global later. */
    if (caller.place > loaded_at_start && (!found || find_object(found, 0).place > caller.place))
        found = look_in(caller, name) ?: found;
    /* A tail call hides its caller. */
    struct object other;
    for (int place = 1; !found && (other = find_object(NULL, place)).info.dlpi_name; place++)
        found = look_in(other, name);
    return found;
}

static struct binding *bind_symbol(struct symbol *symbol, const void *from, struct binding *spare) {
    int saved_errno = errno;
    struct object caller = find_object(from, 0);
    *spare = (struct binding){caller.low, caller.high, find_target(symbol->name, caller)};
    struct object library = find_object(spare->target, 0);
    look_in(library, symbol->name); /* keeps it loaded */
    /* Only the library that takes the handles is asked about them. */
    spare->can_query = 1;
    for (int n = 0; n < QUERIES; n++) {
        spare->queries[n] = look_in(library, query_names[symbol->language == FORTRAN][n]);
        spare->can_query &= spare->queries[n] != NULL;
    }
    spare->is_mpi = spare->can_query || dlsym(RTLD_NEXT, "PMPI_Init");
    dlerror();
    struct binding *kept = spare->target ? malloc(sizeof *kept) : NULL;
    if (kept) {
        *kept = *spare;
        while (!__atomic_compare_exchange_n(&symbol->bindings, &kept->next, kept, 0,
                                            __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    }
    errno = saved_errno;
    return spare;
}

static struct binding *binding_for(struct symbol *symbol, const void *from, struct binding *spare) {
    struct binding *known = __atomic_load_n(&symbol->bindings, __ATOMIC_ACQUIRE);
    for (; known; known = known->next)
        if ((word)from >= known->low && (word)from < known->high) return known;
    return bind_symbol(symbol, from, spare);
}

/* The functions of MPI 4 are not exported: mpi4py and others test whether they exist, and would
 * call them on an MPI without. Instead, the references to those that do exist are redirected. */
extern struct symbol *const __start_mpi_4[] __attribute__((visibility("hidden")));
extern struct symbol *const __stop_mpi_4[] __attribute__((visibility("hidden")));

static void overwrite(const struct dl_phdr_info *info, void **slot, void *value) {
    word page = getpagesize(), at = (word)slot;
    int writable = 0, sealed = 0;
    for (const ElfW(Phdr) *p = info->dlpi_phdr; p < info->dlpi_phdr + info->dlpi_phnum; p++) {
        word low = info->dlpi_addr + p->p_vaddr, high = low + p->p_memsz;
        writable |= p->p_type == PT_LOAD && p->p_flags & PF_W && at >= low && at < high;
        sealed |= p->p_type == PT_GNU_RELRO && at >= (low & -page) && at < (high & -page);
    }
    if (!writable || (sealed && mprotect((void *)(at & -page), page, PROT_READ | PROT_WRITE)))
        return;
    *slot = value;
    if (sealed) mprotect((void *)(at & -page), page, PROT_READ);
}

static void redirect(struct object object) {
    const struct dl_phdr_info *info = &object.info;
    word base = info->dlpi_addr, tags[DT_JMPREL + 1] = {0};
    for (const ElfW(Phdr) *p = info->dlpi_phdr; p < info->dlpi_phdr + info->dlpi_phnum; p++)
        if (p->p_type == PT_DYNAMIC)
            for (const ElfW(Dyn) *entry = (void *)(base + p->p_vaddr); entry->d_tag; entry++)
                if ((word)entry->d_tag <= DT_JMPREL) tags[entry->d_tag] = entry->d_un.d_val;
#define TABLE(tag) ((void *)(tags[tag] < base ? base + tags[tag] : tags[tag])) /* loaders differ */
    const ElfW(Sym) *symbols = TABLE(DT_SYMTAB);
    const char *names = TABLE(DT_STRTAB);
    for (int is_plt = 0; is_plt <= (tags[DT_PLTREL] == DT_RELA); is_plt++) {
        const ElfW(Rela) *entry = TABLE(is_plt ? DT_JMPREL : DT_RELA);
        for (word n = tags[is_plt ? DT_PLTRELSZ : DT_RELASZ] / sizeof *entry; n--; entry++) {
            const char *name = names + symbols[ELF64_R_SYM(entry->r_info)].st_name;
            if (name[0] != 'M' || strncmp(name, "MPI_", 4)) continue;
            for (struct symbol *const *ours = __start_mpi_4; ours < __stop_mpi_4; ours++) {
                if (strcmp(name, (*ours)->name)) continue;
                void **slot = (void **)(base + entry->r_offset), *bound = *slot;
                void *target = find_target(name, object);
                if (is_plt && (word)bound >= object.low && (word)bound < object.high) /* not yet */
                    bound = dlsym(RTLD_DEFAULT, name) ?: target;
                if (target && bound == target) overwrite(info, slot, (*ours)->wrapper);
            }
        }
    }
}

static void redirect_mpi_4(void) {
    struct object object;
    for (int place = 1; (object = find_object(NULL, place)).info.dlpi_name; place++) {
        /* Held, so that no other thread is still loading it, or unloads it meanwhile. */
        void *handle = dlopen(place > 1 ? object.info.dlpi_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (handle) redirect(object), dlclose(handle);
    }
    dlerror();
}
