// What `explore` links with the code under test. It makes the calls of a script, each from the program's first state
// and cut off from everything outside the process. `explore/script.rs` writes scripts and reads the results.
//
//   PROGRAM SCRIPT RESULTS ARGUMENTS...   tries each call, and goes on after one that fails
//   PROGRAM SCRIPT - ARGUMENTS...         makes the calls in this one process, for dwcheck to watch
//
// The addresses and counts in capitals that are not defined here come from the command line.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

typedef unsigned long word;

enum fate { DEFINED, UNDEFINED, OUT_OF_BOUNDS, CRASHES, ENDS_PROGRAM, TOO_LONG, REACHES_OUTSIDE };
enum { BLOCKS = 1 << 16, SHADOW_OFFSET = 0x7fff8000, POISON = 0xfa, UNSET = 0xa5, IN_USE = 0x600d, MAX_MAPPING = 1 << 26 };
enum { MAX_DIGESTED = 1024 };
// This exit status is none of the fates.
enum { OUT_OF_TIME = 125 };

// Pairs of words follow: the offset and size of each object, and then the offset and value of each word that is not 0.
struct call {
  word function, max_steps, result_masks[2], size, objects, patches;
};

struct result {
  word fate, steps, blocks, new_blocks, path, digest, comparisons[COMPARISONS][2];
};

struct results {
  unsigned char seen[BLOCKS];
  word next;
  struct result of[];
};

// The program's own data is put back before each call, so ours lies elsewhere.
struct state {
  word call_number, is_in_call, has_shadow, used, max_steps, compared, number_at_last_tick, expects_no_return;
  struct result *result, unreported;
  word *first_data;
  unsigned stamps[BLOCKS];
  unsigned short visited[BLOCKS];
  char signal_stack[1 << 16], output[BUFSIZ];
};
#define state ((struct state *)CALL_NUMBER)
_Static_assert(CALL_NUMBER + sizeof(*state) < ARENA, "the state must end before the arena");

struct returned {
  word integer;
  double floating;
};
typedef struct returned function(word, ...);
extern function *const dwcheck_functions[], *const dwcheck_main;
extern const struct { unsigned char *bytes; word size; } dwcheck_variables[];
extern word __data_start[], _end[];
extern char __executable_start[];

void *__real_malloc(size_t), *__real_calloc(size_t, size_t), *__real_realloc(void *, size_t), __real_free(void *);
void *__real_memmove(void *, const void *, size_t), *__real_memset(void *, int, size_t);
int __real_memcmp(const void *, const void *, size_t);
size_t __real_strlen(const char *);

static void fail(const char *what) {
  perror(what);
  _exit(1);
}

static _Noreturn void drop(enum fate fate) {
  state->result->fate = fate;
  _exit(fate);
}

static void *map(word address, word size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED_NOREPLACE : 0);
  void *memory = mmap((void *)address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED)
    fail("cannot map memory");
  return memory;
}

static void prepare(int count, char **words, char **environment) {
  // What depends on addresses must come out the same each time.
  if (count > 2 && words[2][0] != '-' && !(personality(0xffffffff) & ADDR_NO_RANDOMIZE) &&
      personality(ADDR_NO_RANDOMIZE) != -1)
    execve("/proc/self/exe", words, environment);
  static const unsigned char gives_zero[] = {0x31, 0xc0, 0x31, 0xd2, 0x0f, 0x57, 0xc0, 0xc3};
  word start = CALLBACK & ~4095ul;
  map(start, ARENA + ARENA_SIZE - start);
  __real_memmove((void *)CALLBACK, gives_zero, sizeof gives_zero);
  mprotect((void *)start, 4096, PROT_READ | PROT_EXEC);
  state->result = &state->unreported;
}
__attribute__((section(".preinit_array"), used)) static void (*const run_first)(int, char **, char **) = prepare;

// AddressSanitizer's instrumentation, with as much of its library as that needs.

static signed char *shadow(word address) { return (signed char *)((address >> 3) + SHADOW_OFFSET); }

static void poison(word start, word size) {
  if (state->has_shadow)
    __real_memset(shadow(start), POISON, (size + 7) / 8);
}

static void unpoison(word start, word size) {
  if (!state->has_shadow)
    return;
  __real_memset(shadow(start), 0, size / 8);
  if (size % 8)
    *shadow(start + size) = size % 8;
}

static void check(const void *memory, word size) {
  word start = (word)memory, end = start + size;
  if (!state->has_shadow || !state->is_in_call)
    return;
  if (size > ARENA_SIZE)
    drop(OUT_OF_BOUNDS);
  for (word granule = start & ~7ul; size && granule < end; granule += 8) {
    long last = end - granule > 8 ? 7 : end - granule - 1;
    if (*shadow(granule) && last >= *shadow(granule))
      drop(OUT_OF_BOUNDS);
  }
}

void __asan_init(void) {
  if (state->has_shadow)
    return;
  map((word)shadow(0), (word)shadow(SHADOW_OFFSET) - SHADOW_OFFSET);
  map((word)shadow((word)shadow(1ul << 47)), (word)shadow(1ul << 47) - (word)shadow((word)shadow(1ul << 47)));
  state->has_shadow = 1;
  poison(ARENA, ARENA_SIZE);
}

struct global {
  word start, size, padded_size, unused[5];
};

void __asan_register_globals(struct global *globals, word count) {
  for (struct global *global = globals; global < globals + count; global++) {
    poison(global->start, global->padded_size);
    unpoison(global->start, global->size);
  }
}

void __asan_register_elf_globals(word *flag, struct global *start, struct global *end) {
  __asan_register_globals(start, end - start);
}

// An exception or a `longjmp` leaves frames behind that have not cleaned up.
void __asan_handle_no_return(void) {
  state->expects_no_return = 1;
  word here = (word)__builtin_frame_address(0) & ~7ul;
  if (state->is_in_call)
    unpoison(here, state->is_in_call - here);
}

// This stands for each function that is only declared. One that is declared never to return ends the call.
struct returned dwcheck_stub(void) {
  if (state->expects_no_return)
    drop(ENDS_PROGRAM);
  return (struct returned){0, 0};
}

void __asan_alloca_poison(word start, word size) {
  poison(start - 32, 64 + (size + 31) / 32 * 32);
  unpoison(start, size);
}

void __asan_allocas_unpoison(word top, word bottom) {
  if (top && top < bottom)
    unpoison(top, bottom - top);
}

void __asan_poison_stack_memory(word start, word size) { poison(start, size); }
void __asan_unpoison_stack_memory(word start, word size) { unpoison(start, size); }

void __sanitizer_ptr_sub(char *left, char *right) {
  if ((word)left - ARENA < ARENA_SIZE && (word)right - ARENA < ARENA_SIZE)
    check(left < right ? left : right, labs(left - right));
}

int __asan_option_detect_stack_use_after_return;
#define IGNORE(name) void __asan_##name(void) {}
IGNORE(version_mismatch_check_v8) IGNORE(unregister_globals) IGNORE(unregister_elf_globals)
IGNORE(before_dynamic_init) IGNORE(after_dynamic_init)
#define FAKE_STACK(class) IGNORE(stack_malloc_##class) IGNORE(stack_free_##class)
FAKE_STACK(0) FAKE_STACK(1) FAKE_STACK(2) FAKE_STACK(3) FAKE_STACK(4) FAKE_STACK(5)
FAKE_STACK(6) FAKE_STACK(7) FAKE_STACK(8) FAKE_STACK(9) FAKE_STACK(10)
#define SET_SHADOW(byte) void __asan_set_shadow_##byte(void *at, word size) { __real_memset(at, 0x##byte, size); }
SET_SHADOW(00) SET_SHADOW(f1) SET_SHADOW(f2) SET_SHADOW(f3) SET_SHADOW(f5) SET_SHADOW(f8)
#define ACCESS(kind, size) \
  void __asan_report_##kind##size(void) { drop(OUT_OF_BOUNDS); } \
  void __asan_##kind##size(void *at) { check(at, size); }
#define ACCESSES(kind) \
  ACCESS(kind, 1) ACCESS(kind, 2) ACCESS(kind, 4) ACCESS(kind, 8) ACCESS(kind, 16) \
  void __asan_report_##kind##_n(void) { drop(OUT_OF_BOUNDS); } \
  void __asan_##kind##N(void *at, word size) { check(at, size); }
ACCESSES(load) ACCESSES(store)

void *__wrap_memmove(void *to, const void *from, size_t size) {
  check(to, size);
  check(from, size);
  return __real_memmove(to, from, size);
}

void *__wrap_memcpy(void *to, const void *from, size_t size) {
  if (state->has_shadow && state->is_in_call && to != from && (word)labs((char *)to - (char *)from) < size)
    drop(UNDEFINED);
  return __wrap_memmove(to, from, size);
}

void *__wrap_memset(void *to, int byte, size_t size) {
  check(to, size);
  return __real_memset(to, byte, size);
}

int __wrap_memcmp(const void *left, const void *right, size_t size) {
  check(left, size);
  check(right, size);
  return __real_memcmp(left, right, size);
}

size_t __wrap_strlen(const char *text) {
  size_t length = __real_strlen(text);
  check(text, length + 1);
  return length;
}

char *__wrap_strcpy(char *to, const char *from) { return __wrap_memcpy(to, from, __real_strlen(from) + 1); }
void *__asan_memcpy(void *, const void *, size_t) __attribute__((alias("__wrap_memcpy")));
void *__asan_memmove(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
void *__asan_memset(void *, int, size_t) __attribute__((alias("__wrap_memset")));

// A call's blocks come from the arena, after its scratch objects. So all builds get the same, and none outlives it.

static word *place(word offset, word size) {
  word *block = (word *)(ARENA + offset);
  block[-2] = IN_USE;
  block[-1] = size;
  unpoison((word)block, size);
  return block;
}

static int is_ours(void *block) { return (word)block - ARENA < ARENA_SIZE; }

void *__wrap_malloc(size_t size) {
  if (!state->is_in_call)
    return __real_malloc(size);
  if (size > ARENA_SIZE || state->used + size + 2 * GAP > ARENA_SIZE)
    drop(TOO_LONG);
  word offset = state->used;
  state->used += (size + 15) / 16 * 16 + GAP;
  return place(offset, size);
}

void *__wrap_calloc(size_t count, size_t size) {
  if (!state->is_in_call)
    return __real_calloc(count, size);
  return __wrap_malloc(count > ARENA_SIZE || size > ARENA_SIZE ? -1ul : count * size);
}

void __wrap_free(word *block) {
  // A block from before the call is still the program's once its data has been put back.
  if (!is_ours(block)) {
    if (!state->is_in_call)
      __real_free(block);
    return;
  }
  if (block[-2] != IN_USE)
    drop(OUT_OF_BOUNDS);
  block[-2] = 0;
  poison((word)block, block[-1]);
}

void *__wrap_realloc(word *block, size_t size) {
  if (!block)
    return __wrap_malloc(size);
  if (!is_ours(block))
    return __real_realloc(block, size);
  void *moved = __wrap_memmove(__wrap_malloc(size), block, size < block[-1] ? size : block[-1]);
  __wrap_free(block);
  return moved;
}

// These are C++'s `new` and `delete`, also for its library.
#define STAND_IN(name) __attribute__((weak, alias(name)))
void *_Znwm(size_t) STAND_IN("__wrap_malloc"), *_Znam(size_t) STAND_IN("__wrap_malloc");
void _ZdlPv(word *) STAND_IN("__wrap_free"), _ZdaPv(word *) STAND_IN("__wrap_free");
void _ZdlPvm(word *) STAND_IN("__wrap_free"), _ZdaPvm(word *) STAND_IN("__wrap_free");

// SanitizerCoverage tells which blocks a call runs, and what it compares.

void __sanitizer_cov_trace_pc(void) {
  struct result *result = state->result;
  if (!state->is_in_call || result == &state->unreported)
    return;
  state->expects_no_return = 0;
  if (++result->steps > state->max_steps)
    drop(TOO_LONG);
  word hash = ((char *)__builtin_return_address(0) - __executable_start) * 0x9e3779b97f4a7c15;
  unsigned short block = hash >> 48;
  if (state->stamps[block] != state->call_number) {
    state->stamps[block] = state->call_number;
    state->visited[result->blocks++] = block;
    result->path += hash ^ hash >> 29;
  }
}

// clang and GCC fill a variable that is not set with these bytes.
static int is_unset(word value) { return (unsigned)value == 0xaaaaaaaa || (unsigned)value == 0xfefefefe; }

static void compare(word left, word right) {
  if (state->is_in_call && state->result != &state->unreported && (is_unset(left) || is_unset(right)))
    drop(UNDEFINED);
  if (!state->is_in_call || left == right)
    return;
  word *pair = state->result->comparisons[state->compared++ % COMPARISONS];
  pair[0] = left;
  pair[1] = right;
}

#define COMPARE(size, type) \
  void __sanitizer_cov_trace_cmp##size(type left, type right) { compare(left, right); } \
  void __sanitizer_cov_trace_const_cmp##size(type left, type right) { compare(left, right); }
COMPARE(1, unsigned char) COMPARE(2, unsigned short) COMPARE(4, unsigned) COMPARE(8, word)
void __sanitizer_cov_trace_cmpf(void) {}
void __sanitizer_cov_trace_cmpd(void) {}

void __sanitizer_cov_trace_switch(word value, word *cases) {
  if (cases[0])
    compare(cases[2 + (state->call_number + state->compared) % cases[0]], value);
}

// What `ir/definedness.rs` and `ir/rewrite.rs` add to LLVM's IR calls these.

void dwcheck_require(_Bool holds) {
  if (!holds)
    drop(UNDEFINED);
}

void dwcheck_within(char *base, char *reached) {
  dwcheck_require(base == reached || (word)base > 4096);
  // The first global has no guard before it.
  dwcheck_require(reached >= base || base < __executable_start || base >= (char *)_end);
  check(base < reached ? base : reached, labs(base - reached));
}

void dwcheck_unset(void *slot, word size) { __real_memset(slot, UNSET, size); }

void dwcheck_require_set(unsigned char *bytes, word size) {
  check(bytes, size);
  for (word index = 0; index < size; index++)
    dwcheck_require(bytes[index] != UNSET);
}

void dwcheck_log(word number, word value) {
  if (state->result == &state->unreported)
    fwrite((word[]){state->call_number, number, value}, sizeof(word), 3, stdout);
}

static void on_signal(int signal, siginfo_t *info, void *context) {
  if (signal == SIGVTALRM && state->number_at_last_tick != state->call_number)
    state->number_at_last_tick = state->call_number;
  else if (signal == SIGVTALRM)
    _exit(OUT_OF_TIME);
  else if (signal == SIGSYS)
    drop(info->si_syscall == SYS_tgkill ? ENDS_PROGRAM : REACHES_OUTSIDE);
  else
    drop(signal == SIGSEGV || signal == SIGBUS ? CRASHES : UNDEFINED);
}

#define LOAD(field, offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + (offset))
#define ANSWER(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)
#define ALLOW(number) SKIP_UNLESS(number, 1), ANSWER(ALLOW)

// From here on, the process can only manage its own memory, read the time, write its output and end.
static void enter_sandbox(void) {
  const struct sock_filter rules[] = {
      LOAD(arch, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), ANSWER(TRAP), LOAD(nr, 0),
      // A call that dwcheck answers itself has no number.
      ALLOW(-1), ALLOW(SYS_exit_group), ALLOW(SYS_rt_sigreturn), ALLOW(SYS_munmap),
      // A call must not be able to block the signal that ends it.
      SKIP_UNLESS(SYS_rt_sigprocmask, 1), ANSWER(ERRNO | 0),
      ALLOW(SYS_brk), ALLOW(SYS_getpid), ALLOW(SYS_gettid), ALLOW(SYS_clock_gettime), ALLOW(SYS_gettimeofday),
      ALLOW(SYS_time), ALLOW(SYS_getrandom), SKIP_UNLESS(SYS_mremap, 1), ANSWER(ERRNO | ENOMEM),
      SKIP_UNLESS(SYS_futex, 4), LOAD(args[1], 0), ALLOW(FUTEX_WAKE_PRIVATE), ANSWER(TRAP),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 1, 0), SKIP_UNLESS(SYS_writev, 6),
      LOAD(args[0], 0), ALLOW(STDOUT_FILENO), ALLOW(STDERR_FILENO), ANSWER(TRAP),
      SKIP_UNLESS(SYS_mmap, 7), LOAD(args[3], 0), SKIP_UNLESS(MAP_PRIVATE | MAP_ANONYMOUS, 5),
      LOAD(args[1], 4), SKIP_UNLESS(0, 3), LOAD(args[1], 0), BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, MAX_MAPPING, 1, 0),
      ANSWER(ALLOW), ANSWER(TRAP)};
  struct sock_fprog filter = {sizeof rules / sizeof *rules, (struct sock_filter *)rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    fail("cannot cut the calls off from the system with seccomp");
}

static void catch_signals(void) {
  const int signals[] = {SIGILL, SIGTRAP, SIGFPE, SIGSEGV, SIGBUS, SIGSYS, SIGVTALRM};
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
  sigaltstack(&(stack_t){state->signal_stack, 0, sizeof state->signal_stack}, 0);
  for (word index = 0; index < sizeof signals / sizeof *signals; index++)
    sigaction(signals[index], &action, 0);
}

// Addresses outside the arena differ from build to build, and so does the sign of a NaN.
static word digest_with(word digest, word value) {
  int is_address = value - (word)__executable_start < (word)((char *)_end - __executable_start) || value >> 44 == 7;
  int is_nan = (value >> 52 & 0x7ff) == 0x7ff && value << 12 && value >> 32 != 0xffffffff;
  return (digest ^ (is_address || is_nan ? 1 : value)) * 0x9e3779b97f4a7c15 + (digest >> 31);
}

// What a call has left in its scratch objects, and in the variables that other files can read.
static word digest_of_effects(struct call *call) {
  word digest = 0, *pair = (word *)(call + 1);
  for (word left = call->objects; left; left--, pair += 2)
    for (word offset = 0; offset < pair[1] && offset < MAX_DIGESTED; offset += 8)
      digest = digest_with(digest, *(word *)(ARENA + pair[0] + offset));
  for (word index = 0; dwcheck_variables[index].size; index++)
    for (word offset = 0, size = dwcheck_variables[index].size; offset < size; offset += 8) {
      word value = 0;
      if (dwcheck_variables[index].bytes)
        __real_memmove(&value, dwcheck_variables[index].bytes + offset, size - offset < 8 ? size - offset : 8);
      digest = digest_with(digest, value);
    }
  return digest;
}

static struct call *after(struct call *call) {
  return (struct call *)((word *)(call + 1) + 2 * (call->objects + call->patches));
}

static void make(struct call *call, int count, char **words) {
  word *arena = (word *)ARENA, *pair = (word *)(call + 1);
  for (word index = 0; index < (word)(_end - __data_start); index++)
    __data_start[index] = state->first_data[index];
  for (word index = 0; index < state->used / 8; index++)
    arena[index] = 0;
  poison(ARENA, state->used);
  for (word left = call->objects; left; left--, pair += 2)
    place(pair[0], pair[1]);
  for (word left = call->patches; left; left--, pair += 2)
    arena[pair[0] / 8] = pair[1];
  function *callee = dwcheck_functions[call->function];
  if (callee == dwcheck_main) {
    arena[0] = count;
    arena[1] = (word)words;
    arena[2] = (word)environ;
  }
  state->used = call->size;
  state->max_steps = call->max_steps;
  state->compared = 0;
  state->call_number++;
  state->result->fate = ENDS_PROGRAM;
  state->is_in_call = (word)__builtin_frame_address(0);
  // The arguments lie at the start of the arena: sixteen words, and then eight floating-point registers.
  word *w = arena;
  double *f = (double *)(arena + 16);
  struct returned returned = callee(w[0], w[1], w[2], w[3], w[4], w[5], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7],
                                    w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15]);
  state->is_in_call = 0;
  union { double number; word bits; } floating = {returned.floating};
  state->result->digest = (returned.integer & call->result_masks[0]) ^ (floating.bits & call->result_masks[1]);
  state->result->fate = DEFINED;
}

static _Noreturn void try_from(struct call *call, struct call *end, struct results *results, int count, char **words) {
  const struct timeval tick = {0, 250000};
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){tick, tick}, 0);
  enter_sandbox();
  for (; call < end; call = after(call), results->next++) {
    state->call_number = results->next;
    state->result = &results->of[results->next];
    make(call, count, words);
    state->result->digest ^= digest_of_effects(call);
    for (word index = 0; index < state->result->blocks; index++) {
      state->result->new_blocks += !results->seen[state->visited[index]];
      results->seen[state->visited[index]] = 1;
    }
  }
  _exit(0);
}

// A call that fails ends its process, so that nothing is left of it. The next goes on in a new one.
static void try_all(struct call *call, struct call *end, const char *path, int count, char **words) {
  int file = open(path, O_RDWR), nowhere = open("/dev/null", O_WRONLY);
  struct results *results = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (results == MAP_FAILED || nowhere < 0)
    fail(path);
  close(file);
  // If there is no sandbox, that is told while there is still someone to hear it.
  int status;
  if (fork() == 0) {
    enter_sandbox();
    _exit(0);
  }
  if (wait(&status) < 0 || status)
    _exit(1);
  dup2(nowhere, STDOUT_FILENO);
  dup2(nowhere, STDERR_FILENO);
  for (word done = 0; call < end; results->next = done) {
    pid_t child = fork();
    if (child == 0)
      try_from(call, end, results, count, words);
    if (child < 0 || waitpid(child, &status, 0) < 0)
      _exit(1);
    word failed = 0;
    for (; done <= results->next && call < end; done++, call = after(call))
      failed = call->function;
    if (!WIFEXITED(status) || WEXITSTATUS(status) != OUT_OF_TIME)
      continue;
    // Waiting for the timer is slow, so that function's next calls are not tried.
    results->of[done - 1].fate = TOO_LONG;
    for (; call < end && call->function == failed; call = after(call))
      results->of[done++].fate = TOO_LONG;
  }
}

int __wrap_main(int count, char **words) {
  int file = count > 2 ? open(words[1], O_RDONLY) : -1;
  long size = lseek(file, 0, SEEK_END), data_size = (char *)_end - (char *)__data_start;
  if (size < 0)
    fail("cannot open the script");
  struct call *call = map(0, size + 1), *end = (struct call *)((char *)call + size);
  if (pread(file, call, size, 0) != size)
    fail("cannot read the script");
  close(file);
  close(STDIN_FILENO);
  setvbuf(stdout, state->output, _IOFBF, sizeof state->output);
  state->first_data = __real_memmove(map(0, data_size), __data_start, data_size);
  catch_signals();
  const char *results = words[2];
  words[2] = "a.out";
  if (results[0] != '-') {
    try_all(call, end, results, count - 2, words + 2);
    _exit(0);
  }
  enter_sandbox();
  for (; call < end; call = after(call))
    make(call, count - 2, words + 2);
  fflush(stdout);
  _exit(0);
}
