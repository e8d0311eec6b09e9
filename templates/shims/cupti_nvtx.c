/* NVTX ranges. NVTX calls InitializeInjectionNvtx2 at its first use, and lets us fill its tables.
 *
 * CUPTI could record them, but only once it runs: a program that names its set-up, and then forks,
 * must not have CUDA's libraries started for it. The numbers are those of nvtxTypes.h. */

enum { CALLBACKS = 1, CORE = 1, DOMAINS = 5, WIDE = 2, NO_DEPTH = -2 };

struct attributes {
    uint8_t before_message[32];
    int32_t message_type;
    const void *message; /* a registered one is our own copy of the text */
};

/* A domain's handle is its name. The text of a note is the domain, a line feed and the message. */
static void note_range(int kind, uint64_t id, const char *domain, const void *message, int type) {
    char text[512] = "";
    if (!is_traced()) return;
    if (!message || !type) message = type == WIDE ? (void *)L"" : "";
    int saved_errno = errno;
    const char *format = type == WIDE ? "%.100s\n%.400ls" : "%.100s\n%.400s";
    snprintf(text, sizeof text, format, domain ?: "", message);
    errno = saved_errno;
    note(kind, id, text);
}

static int push(const char *domain, const void *message, int type) {
    note_range(PUSH, (uint64_t)pthread_self(), domain, message, type);
    return NO_DEPTH;
}

static uint64_t start(const char *domain, const void *message, int type) {
    static _Atomic uint64_t ranges;
    uint64_t id = ++ranges;
    note_range(START, id, domain, message, type);
    return id;
}

static int pop_in(const char *domain) {
    note_range(POP, (uint64_t)pthread_self(), domain, NULL, 0);
    return NO_DEPTH;
}

static void end_in(const char *domain, uint64_t id) { note_range(END, id, domain, NULL, 0); }
static int push_in(const char *domain, const struct attributes *a) {
    return push(domain, a ? a->message : NULL, a ? a->message_type : 0);
}
static uint64_t start_in(const char *domain, const struct attributes *a) {
    return start(domain, a ? a->message : NULL, a ? a->message_type : 0);
}
static int push_attributes(const struct attributes *a) { return push_in(NULL, a); }
static int push_text(const void *text) { return push(NULL, text, 1); }
static int push_wide(const void *text) { return push(NULL, text, WIDE); }
static int pop(void) { return pop_in(NULL); }
static uint64_t start_attributes(const struct attributes *a) { return start_in(NULL, a); }
static uint64_t start_text(const void *text) { return start(NULL, text, 1); }
static uint64_t start_wide(const void *text) { return start(NULL, text, WIDE); }
static void end(uint64_t id) { end_in(NULL, id); }
static char *create_domain(const char *name) { return strndup(name ?: "", 100); }
static char *register_text(const char *domain, const char *text) { return strndup(text ?: "", 400); }

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
    static const struct { unsigned module, slot; void *function; } ours[] = {
        {CORE, 4, start_attributes}, {CORE, 5, start_text}, {CORE, 6, start_wide}, {CORE, 7, end},
        {CORE, 8, push_attributes}, {CORE, 9, push_text}, {CORE, 10, push_wide}, {CORE, 11, pop},
        {DOMAINS, 2, start_in}, {DOMAINS, 3, end_in}, {DOMAINS, 4, push_in}, {DOMAINS, 5, pop_in},
        {DOMAINS, 10, register_text}, {DOMAINS, 12, create_domain},
    };
    const struct {
        size_t size;
        int (*functions)(unsigned module, void ****table, unsigned *count);
    } *callbacks = export_table(CALLBACKS);
    if (!callbacks) return 0;
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++) {
        void ***table;
        unsigned count;
        if (callbacks->functions(ours[i].module, &table, &count) && ours[i].slot < count && table[ours[i].slot])
            *table[ours[i].slot] = ours[i].function;
    }
    return 1;
}
