/* The pickle machine, for protocols 0 to 5. */
#include "core/formats/pickle/pickle.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/pickle/tokens.h"

typedef struct {
    fx_cursor code;
    size_t size, values; /* Of the pickle, and made so far. */
    size_t copied;       /* Pairs that were taken from a list into a dict. */
    uint8_t opcode;
    fx_arena *arena;
    fx_pickle *pickle;
    fx_buf stack, marks, memo; /* Arrays of fx_py *, size_t and fx_py *. */
    fx_error *err;
} machine;

static fx_py **slots(const fx_buf *array)
{
    return (fx_py **)(void *)array->data;
}

static size_t length(const fx_buf *array)
{
    return array->size / sizeof(fx_py *);
}

static fx_status malformed(const machine *m)
{
    return fx_reject(m->err, "its pickle is malformed before its byte %zu", m->size - m->code.left);
}

static fx_status push(machine *m, fx_py *value)
{
    fx_buf_append(&m->stack, &value, sizeof(fx_py *));
    return fx_buf_check(&m->stack, m->err);
}

static fx_status push_new(machine *m, fx_py value)
{
    m->values++;
    value.opcode = m->opcode;
    value.text = value.text ? value.text : "";
    fx_py *copy = fx_arena_copy(m->arena, &value, sizeof value);
    return copy ? push(m, copy) : fx_out_of_memory(m->err);
}

/* The popped values stay valid until the next push. */
static fx_status pop(machine *m, size_t count, fx_py ***values)
{
    if (count > length(&m->stack))
        return malformed(m);
    m->stack.size -= count * sizeof(fx_py *);
    *values = slots(&m->stack) + length(&m->stack);
    return FX_OK;
}

/* How many values lie above the last mark, which is dropped. Without one, more than there are. */
static size_t since_mark(machine *m)
{
    if (m->marks.size == 0)
        return SIZE_MAX;
    m->marks.size -= sizeof(size_t);
    return length(&m->stack) - fx_load(m->marks.data + m->marks.size, sizeof(size_t));
}

static fx_status add_items(machine *m, fx_py *to, fx_py *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!fx_py_append(to, items[i], m->arena))
            return fx_out_of_memory(m->err);
    return FX_OK;
}

static fx_status collect(machine *m, size_t count, fx_py_kind kind)
{
    fx_py **items, collection = {.kind = kind};
    FX_TRY(kind == FX_PY_DICT && count % 2 ? malformed(m) : pop(m, count, &items));
    FX_TRY(add_items(m, &collection, items, count));
    return push_new(m, collection);
}

/* Also lists the new value in `list`. */
static fx_status push_listed(machine *m, fx_py value, fx_py *list)
{
    FX_TRY(push_new(m, value));
    return add_items(m, list, slots(&m->stack) + length(&m->stack) - 1, 1);
}

/* Moves the top `count` values into the one below them. */
static fx_status extend(machine *m, size_t count, fx_py_kind kind)
{
    fx_py **values;
    FX_TRY(pop(m, count == SIZE_MAX ? count : count + 1, &values));
    if ((values[0]->kind != kind && values[0]->kind != FX_PY_CALL) ||
        (kind == FX_PY_DICT && count % 2))
        return malformed(m);
    FX_TRY(add_items(m, values[0], values + 1, count));
    return push(m, values[0]);
}

static fx_status push_bytes(machine *m, fx_span bytes)
{
    return push_new(m, (fx_py){FX_PY_BYTES, .number = (int64_t)bytes.size, .data = bytes.data});
}

static fx_status push_text(machine *m, fx_span bytes)
{
    enum { LONGEST = 16 * FX_MAX_NAME };
    if (bytes.size > LONGEST || memchr(bytes.data, 0, bytes.size))
        return push_bytes(m, bytes);
    const char *text = fx_arena_copy(m->arena, bytes.data, bytes.size);
    return text ? push_new(m, (fx_py){FX_PY_TEXT, .number = (int64_t)bytes.size, .text = text,
                                      .data = (const uint8_t *)text})
                : fx_out_of_memory(m->err);
}

static fx_label label_of(fx_span text)
{
    return fx_label_printf("%.*s", (int)FX_MIN(text.size, sizeof(fx_label)),
                           (const char *)text.data);
}

/* Protocol 0 writes Latin-1, with \uXXXX and \UXXXXXXXX for the rest. */
static fx_status push_escaped(machine *m, fx_span line)
{
    fx_buf text = {0};
    for (fx_cursor rest = fx_cursor_over(line); rest.left;) {
        uint32_t point = (uint32_t)fx_take_number(&rest, 1);
        if (point == '\\' && rest.left && tolower(rest.data[0]) == 'u') {
            fx_span digits = fx_take(&rest, fx_take_number(&rest, 1) == 'u' ? 4 : 8);
            point = (uint32_t)strtoul(label_of(digits).text, NULL, 16);
        }
        fx_utf8_append(&text, point);
    }
    fx_span kept = {text.failed ? NULL : fx_arena_copy(m->arena, text.data, text.size), text.size};
    fx_buf_release(&text);
    return kept.data ? push_text(m, kept) : fx_out_of_memory(m->err);
}

static fx_status push_int(machine *m, fx_span bytes, bool is_signed)
{
    if (bytes.size > 8)
        return push_new(m, (fx_py){0});
    uint64_t bits = fx_load(bytes.data, bytes.size);
    if (is_signed && bytes.size && bytes.size < 8 && bits >> (8 * bytes.size - 1))
        bits |= UINT64_MAX << 8 * bytes.size;
    return push_new(m, (fx_py){FX_PY_INT, .number = (int64_t)bits});
}

static int64_t decimal(fx_span line)
{
    return strtoll(label_of(line).text, NULL, 10);
}

static fx_status push_global(machine *m, fx_span module, fx_span name)
{
    enum { LONGEST = 200 };
    const char *text = fx_arena_printf(m->arena, "%.*s.%.*s", (int)FX_MIN(module.size, LONGEST),
                                       (const char *)module.data, (int)FX_MIN(name.size, LONGEST),
                                       (const char *)name.data);
    return text ? push_listed(m, (fx_py){FX_PY_GLOBAL, .text = text}, &m->pickle->globals)
                : fx_out_of_memory(m->err);
}

/* Picklers number their memo from zero or one up, and remember a value only once. */
static fx_status remember(machine *m, uint64_t index)
{
    if (index > m->values + UINT8_MAX || length(&m->stack) == 0)
        return malformed(m);
    if (index >= length(&m->memo))
        fx_buf_fill(&m->memo, 0, (index + 1 - length(&m->memo)) * sizeof(fx_py *));
    FX_TRY(fx_buf_check(&m->memo, m->err));
    slots(&m->memo)[index] = slots(&m->stack)[length(&m->stack) - 1];
    return FX_OK;
}

static fx_status recall(machine *m, const fx_buf *array, uint64_t index)
{
    return index < length(array) && slots(array)[index] ? push(m, slots(array)[index])
                                                        : malformed(m);
}

static fx_status push_call(machine *m, const fx_py *callee, fx_py *argument)
{
    /* Protocols 0 and 1 make an object through a helper, whose first argument is the class. */
    if (fx_word_in(callee->text, "copy_reg._reconstructor copyreg._reconstructor"))
        callee = fx_py_item(argument, 0);
    /* Before PyTorch 1.6, the class of a module is a reference, with its source code. */
    if (callee->kind == FX_PY_PERSISTENT)
        callee = fx_py_item(callee->argument, 1);
    fx_py call = {FX_PY_CALL, .text = callee->kind == FX_PY_GLOBAL ? callee->text : "?",
                  .argument = argument};
    /* Python 2 gives an OrderedDict its items as a list of pairs. */
    fx_py *pairs = fx_py_item(argument, 0);
    if (fx_py_is_dict(&call) && pairs->kind == FX_PY_SEQUENCE) {
        for (size_t i = 0; i < pairs->count; i++) {
            fx_py *pair[] = {fx_py_item(pairs->items[i], 0), fx_py_item(pairs->items[i], 1)};
            FX_TRY(add_items(m, &call, pair, 2));
        }
        if (pairs->count && (m->copied += pairs->count) > m->size)
            return malformed(m); /* One list is used over and over. */
    }
    return push_new(m, call);
}

/* The opcodes that work on the top one to three values. */
static fx_status combine(machine *m, unsigned opcode)
{
    fx_py **top;
    FX_TRY(pop(m, opcode == PICKLE_BINPERSID ? 1 : opcode == PICKLE_NEWOBJ_EX ? 3 : 2, &top));
    switch (opcode) {
    case PICKLE_BINPERSID:
        return push_listed(m, (fx_py){FX_PY_PERSISTENT, .argument = top[0]},
                           &m->pickle->references);
    case PICKLE_STACK_GLOBAL:
        return push_global(m, fx_span_of(top[0]->text), fx_span_of(top[1]->text));
    case PICKLE_BUILD:
        top[0]->attributes = top[1];
        return push(m, top[0]);
    default:
        return push_call(m, top[0], top[1]);
    }
}

/* Protocol 0 has only the printed form of PyTorch's reference to a storage. */
static fx_status push_printed_reference(machine *m, fx_span line)
{
    char parts[5][64] = {"storage"};
    if (sscanf(label_of(line).text, "('storage', <class '%63[^']'>, '%63[^']', '%63[^']', %63[0-9]",
               parts[1], parts[2], parts[3], parts[4]) != 4)
        return malformed(m);
    for (size_t i = 0; i < 4; i++)
        FX_TRY(push_text(m, fx_span_of(parts[i])));
    FX_TRY(push_new(m, (fx_py){FX_PY_INT, .number = decimal(fx_span_of(parts[4]))}));
    FX_TRY(collect(m, 5, FX_PY_SEQUENCE));
    return combine(m, PICKLE_BINPERSID);
}

/* Python 2's classic classes. Each has its class and its arguments above a mark. */
static fx_status instantiate(machine *m, const fx_pickle_token *token)
{
    fx_py **top;
    FX_TRY(collect(m, since_mark(m), FX_PY_SEQUENCE));
    if (token->opcode == PICKLE_INST)
        FX_TRY(push_global(m, token->operand, token->second));
    FX_TRY(pop(m, token->opcode == PICKLE_INST ? 2 : 1, &top));
    return push_call(m, token->opcode == PICKLE_INST ? top[1] : fx_py_item(top[0], 0), top[0]);
}

static fx_status step(machine *m, const fx_pickle_token *token)
{
    unsigned opcode = token->opcode;
    fx_span operand = token->operand;
    fx_py **dropped;
    m->opcode = (uint8_t)opcode;
    switch (opcode) {
    case PICKLE_PROTO:
    case PICKLE_FRAME:
    case PICKLE_STOP:
        return FX_OK;
    case PICKLE_MARK:
        fx_buf_number(&m->marks, length(&m->stack), sizeof(size_t));
        return fx_buf_check(&m->marks, m->err);
    case PICKLE_POP:
    case PICKLE_POP_MARK:
        return pop(m, opcode == PICKLE_POP ? 1 : since_mark(m), &dropped);
    case PICKLE_DUP:
        return recall(m, &m->stack, length(&m->stack) - 1);

    case PICKLE_NONE:
    case PICKLE_FLOAT:
        return push_new(m, (fx_py){0});
    case PICKLE_BINFLOAT:
        return push_new(m, (fx_py){.number = (int64_t)fx_load(operand.data, operand.size)});
    case PICKLE_SHORT_BINBYTES:
    case PICKLE_BINBYTES:
    case PICKLE_BINBYTES8:
    case PICKLE_BYTEARRAY8:
        return push_bytes(m, operand);
    case PICKLE_NEWTRUE:
    case PICKLE_NEWFALSE:
        return push_new(m, (fx_py){FX_PY_INT, .number = opcode == PICKLE_NEWTRUE});
    case PICKLE_INT:
    case PICKLE_LONG:
        return push_new(m, (fx_py){FX_PY_INT, .number = decimal(operand)});
    case PICKLE_BININT1:
    case PICKLE_BININT2:
        return push_int(m, operand, false);
    case PICKLE_BININT:
    case PICKLE_LONG1:
    case PICKLE_LONG4:
        return push_int(m, operand, true);
    case PICKLE_SHORT_BINSTRING:
    case PICKLE_BINSTRING:
    case PICKLE_SHORT_BINUNICODE:
    case PICKLE_BINUNICODE:
    case PICKLE_BINUNICODE8:
        return push_text(m, operand);
    case PICKLE_UNICODE:
        return push_escaped(m, operand);
    case PICKLE_STRING: /* In quotes. With an escape in it, it is not worth reading. */
        return operand.size < 2 || memchr(operand.data, '\\', operand.size)
                   ? push_new(m, (fx_py){0})
                   : push_text(m, (fx_span){operand.data + 1, operand.size - 2});

    case PICKLE_EMPTY_TUPLE:
    case PICKLE_EMPTY_LIST:
    case PICKLE_EMPTY_SET:
        return collect(m, 0, FX_PY_SEQUENCE);
    case PICKLE_EMPTY_DICT:
    case PICKLE_DICT:
        return collect(m, opcode == PICKLE_DICT ? since_mark(m) : 0, FX_PY_DICT);
    case PICKLE_TUPLE1:
    case PICKLE_TUPLE2:
    case PICKLE_TUPLE3:
        return collect(m, opcode - PICKLE_TUPLE1 + 1, FX_PY_SEQUENCE);
    case PICKLE_TUPLE:
    case PICKLE_LIST:
    case PICKLE_FROZENSET:
        return collect(m, since_mark(m), FX_PY_SEQUENCE);
    case PICKLE_APPEND:
    case PICKLE_APPENDS:
    case PICKLE_ADDITEMS:
        return extend(m, opcode == PICKLE_APPEND ? 1 : since_mark(m), FX_PY_SEQUENCE);
    case PICKLE_SETITEM:
    case PICKLE_SETITEMS:
        return extend(m, opcode == PICKLE_SETITEM ? 2 : since_mark(m), FX_PY_DICT);

    case PICKLE_PUT:
        return remember(m, (uint64_t)decimal(operand));
    case PICKLE_BINPUT:
    case PICKLE_LONG_BINPUT:
        return remember(m, fx_load(operand.data, operand.size));
    case PICKLE_MEMOIZE:
        return remember(m, length(&m->memo));
    case PICKLE_GET:
        return recall(m, &m->memo, (uint64_t)decimal(operand));
    case PICKLE_BINGET:
    case PICKLE_LONG_BINGET:
        return recall(m, &m->memo, fx_load(operand.data, operand.size));

    case PICKLE_GLOBAL:
        return push_global(m, operand, token->second);
    case PICKLE_PERSID:
        return push_printed_reference(m, operand);
    case PICKLE_INST:
    case PICKLE_OBJ:
        return instantiate(m, token);
    default:
        return combine(m, opcode);
    }
}

static fx_status run(machine *m)
{
    fx_py **result;
    FX_TRY(fx_buf_room(&m->stack, 0) ? FX_OK : fx_out_of_memory(m->err));
    for (fx_pickle_token token; m->code.left && fx_pickle_next(&m->code, &token);)
        FX_TRY(step(m, &token));
    FX_TRY(pop(m, 1, &result));
    m->pickle->root = result[0];
    return FX_OK;
}

fx_status fx_pickle_read(fx_pickle *pickle, fx_span bytes, fx_arena *arena, fx_error *err)
{
    *pickle = (fx_pickle){0};
    FX_TRY(fx_pickle_measure(bytes, &pickle->size, err));
    if (!pickle->size)
        return fx_reject(err, "its pickle is cut short");
    machine m = {.code = fx_cursor_over((fx_span){bytes.data, pickle->size}),
                 .size = pickle->size,
                 .arena = arena,
                 .pickle = pickle,
                 .err = err};
    fx_status st = run(&m);
    fx_buf_release(&m.stack);
    fx_buf_release(&m.marks);
    fx_buf_release(&m.memo);
    return st;
}
