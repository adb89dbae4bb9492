/* Cuts a pickle into its instructions. */
#ifndef FX_CORE_FORMATS_PICKLE_TOKENS_H
#define FX_CORE_FORMATS_PICKLE_TOKENS_H

#include "core/base/bytes.h"
#include "core/base/error.h"

/* The opcodes that checkpoints use, by the names of Python's own documentation. Each has its code,
 * the form of its operand, its effect on the stack, and the width of the operand or of its count.
 */
#define FX_PICKLE_OPCODES(X)                       \
    X(STOP, '.', NOTHING, RESHUFFLES, 0)           \
    X(POP, '0', NOTHING, RESHUFFLES, 0)            \
    X(POP_MARK, '1', NOTHING, RESHUFFLES, 0)       \
    X(APPEND, 'a', NOTHING, RESHUFFLES, 0)         \
    X(APPENDS, 'e', NOTHING, RESHUFFLES, 0)        \
    X(ADDITEMS, 0x90, NOTHING, RESHUFFLES, 0)      \
    X(SETITEM, 's', NOTHING, RESHUFFLES, 0)        \
    X(SETITEMS, 'u', NOTHING, RESHUFFLES, 0)       \
    X(BUILD, 'b', NOTHING, RESHUFFLES, 0)          \
    X(MEMOIZE, 0x94, NOTHING, RESHUFFLES, 0)       \
    X(MARK, '(', NOTHING, REFERS, 0)               \
    X(DUP, '2', NOTHING, REFERS, 0)                \
    X(NONE, 'N', NOTHING, CREATES, 0)              \
    X(NEWTRUE, 0x88, NOTHING, CREATES, 0)          \
    X(NEWFALSE, 0x89, NOTHING, CREATES, 0)         \
    X(EMPTY_TUPLE, ')', NOTHING, CREATES, 0)       \
    X(EMPTY_LIST, ']', NOTHING, CREATES, 0)        \
    X(EMPTY_SET, 0x8f, NOTHING, CREATES, 0)        \
    X(EMPTY_DICT, '}', NOTHING, CREATES, 0)        \
    X(TUPLE, 't', NOTHING, CREATES, 0)             \
    X(TUPLE1, 0x85, NOTHING, CREATES, 0)           \
    X(TUPLE2, 0x86, NOTHING, CREATES, 0)           \
    X(TUPLE3, 0x87, NOTHING, CREATES, 0)           \
    X(LIST, 'l', NOTHING, CREATES, 0)              \
    X(DICT, 'd', NOTHING, CREATES, 0)              \
    X(FROZENSET, 0x91, NOTHING, CREATES, 0)        \
    X(STACK_GLOBAL, 0x93, NOTHING, CREATES, 0)     \
    X(REDUCE, 'R', NOTHING, CREATES, 0)            \
    X(NEWOBJ, 0x81, NOTHING, CREATES, 0)           \
    X(NEWOBJ_EX, 0x92, NOTHING, CREATES, 0)        \
    X(OBJ, 'o', NOTHING, CREATES, 0)               \
    X(BINPERSID, 'Q', NOTHING, CREATES, 0)         \
    X(INT, 'I', LINE, CREATES, 0)                  \
    X(LONG, 'L', LINE, CREATES, 0)                 \
    X(FLOAT, 'F', LINE, CREATES, 0)                \
    X(STRING, 'S', LINE, CREATES, 0)               \
    X(UNICODE, 'V', LINE, CREATES, 0)              \
    X(PERSID, 'P', LINE, CREATES, 0)               \
    X(GET, 'g', LINE, REFERS, 0)                   \
    X(PUT, 'p', LINE, RESHUFFLES, 0)               \
    X(GLOBAL, 'c', TWO_LINES, CREATES, 0)          \
    X(INST, 'i', TWO_LINES, CREATES, 0)            \
    X(PROTO, 0x80, FIXED, RESHUFFLES, 1)           \
    X(FRAME, 0x95, FIXED, RESHUFFLES, 8)           \
    X(BINPUT, 'q', FIXED, RESHUFFLES, 1)           \
    X(LONG_BINPUT, 'r', FIXED, RESHUFFLES, 4)      \
    X(BINGET, 'h', FIXED, REFERS, 1)               \
    X(LONG_BINGET, 'j', FIXED, REFERS, 4)          \
    X(BININT1, 'K', FIXED, CREATES, 1)             \
    X(BININT2, 'M', FIXED, CREATES, 2)             \
    X(BININT, 'J', FIXED, CREATES, 4)              \
    X(BINFLOAT, 'G', FIXED, CREATES, 8)            \
    X(LONG1, 0x8a, COUNTED, CREATES, 1)            \
    X(LONG4, 0x8b, COUNTED, CREATES, 4)            \
    X(SHORT_BINSTRING, 'U', COUNTED, CREATES, 1)   \
    X(BINSTRING, 'T', COUNTED, CREATES, 4)         \
    X(SHORT_BINUNICODE, 0x8c, COUNTED, CREATES, 1) \
    X(BINUNICODE, 'X', COUNTED, CREATES, 4)        \
    X(BINUNICODE8, 0x8d, COUNTED, CREATES, 8)      \
    X(SHORT_BINBYTES, 'C', COUNTED, CREATES, 1)    \
    X(BINBYTES, 'B', COUNTED, CREATES, 4)          \
    X(BINBYTES8, 0x8e, COUNTED, CREATES, 8)        \
    X(BYTEARRAY8, 0x96, COUNTED, CREATES, 8)

#define FX_PICKLE_NAME(name, code, ...) PICKLE_##name = (code),
enum { FX_PICKLE_OPCODES(FX_PICKLE_NAME) };

typedef struct {
    unsigned opcode;
    fx_span operand; /* Without its length or its newline. */
    fx_span second;  /* A global's name, after its module. */
} fx_pickle_token;

/* False for an opcode that is not known. If the code is cut short, the cursor overruns. */
bool fx_pickle_next(fx_cursor *code, fx_pickle_token *token);

/* Finds the size of the pickle that `bytes` starts with, and holds it to the limits before anything
 * is built. `size` is 0 if it does not end within them. */
fx_status fx_pickle_measure(fx_span bytes, size_t *size, fx_error *err);

#endif
