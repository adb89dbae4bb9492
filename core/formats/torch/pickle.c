/* The pickle machine, for protocols 2 to 5. */
#include "core/formats/torch/pickle.h"

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/torch/pickle_opcodes.h"

typedef struct {
    fx_cursor code;
    size_t size, values;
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
    if (++m->values > FX_MAX_PICKLE_VALUES)
        return fx_reject(m->err, "its pickle has more than the limit of %d values",
                         FX_MAX_PICKLE_VALUES);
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
    for (size_t i = 0; i < count; i++) {
        fx_py **grown = fx_arena_grow(m->arena, to->items, to->count, sizeof(fx_py *));
        if (!grown)
            return fx_out_of_memory(m->err);
        to->items = grown;
        to->items[to->count++] = items[i];
    }
    return FX_OK;
}

static fx_status make_tuple(machine *m, size_t count)
{
    fx_py **items, tuple = {.kind = FX_PY_SEQUENCE};
    FX_TRY(pop(m, count, &items));
    FX_TRY(add_items(m, &tuple, items, count));
    return push_new(m, tuple);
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

/* Text with a NUL in it cannot be a name, so it is not kept as text. */
static fx_status push_text(machine *m, size_t length_width)
{
    fx_span bytes = fx_take(&m->code, fx_take_number(&m->code, length_width));
    const char *text = fx_arena_copy(m->arena, bytes.data, bytes.size);
    if (!text)
        return fx_out_of_memory(m->err);
    return push_new(m, strlen(text) == bytes.size ? (fx_py){FX_PY_TEXT, .text = text} : (fx_py){0});
}

static fx_status push_bytes(machine *m, uint64_t size)
{
    fx_take(&m->code, size);
    return push_new(m, (fx_py){0});
}

static fx_status push_int(machine *m, size_t width, bool is_signed)
{
    if (width > 8)
        return push_bytes(m, width);
    uint64_t bits = fx_take_number(&m->code, width);
    if (is_signed && width && width < 8 && bits >> (8 * width - 1))
        bits |= UINT64_MAX << 8 * width;
    return push_new(m, (fx_py){FX_PY_INT, .number = (int64_t)bits});
}

static fx_span take_line(machine *m)
{
    const uint8_t *end = memchr(m->code.data, '\n', m->code.left);
    fx_span line = fx_take(&m->code, end ? (size_t)(end - m->code.data) : SIZE_MAX);
    fx_take(&m->code, 1);
    return line;
}

static fx_status push_global(machine *m, fx_span module, fx_span name)
{
    enum { LONGEST = 200 };
    const char *text = fx_arena_printf(m->arena, "%.*s.%.*s", (int)FX_MIN(module.size, LONGEST),
                                       (const char *)module.data, (int)FX_MIN(name.size, LONGEST),
                                       (const char *)name.data);
    FX_TRY(text ? push_new(m, (fx_py){FX_PY_GLOBAL, .text = text}) : fx_out_of_memory(m->err));
    return add_items(m, &m->pickle->globals, slots(&m->stack) + length(&m->stack) - 1, 1);
}

/* Picklers number their memo from zero up, so no index is as large as the pickle. */
static fx_status remember(machine *m, uint64_t index)
{
    if (index >= m->size || length(&m->stack) == 0)
        return malformed(m);
    if (index >= length(&m->memo))
        fx_buf_fill(&m->memo, 0, (index + 1 - length(&m->memo)) * sizeof(fx_py *));
    FX_TRY(fx_buf_check(&m->memo, m->err));
    slots(&m->memo)[index] = slots(&m->stack)[length(&m->stack) - 1];
    return FX_OK;
}

static fx_status recall(machine *m, uint64_t index)
{
    return index < length(&m->memo) && slots(&m->memo)[index] ? push(m, slots(&m->memo)[index])
                                                              : malformed(m);
}

/* The opcodes that work on the top one or two values. */
static fx_status combine(machine *m, unsigned opcode)
{
    fx_py **top;
    FX_TRY(pop(m, opcode == PICKLE_BINPERSID ? 1 : 2, &top));
    switch (opcode) {
    case PICKLE_BINPERSID:
        return push_new(m, (fx_py){FX_PY_PERSISTENT, .argument = top[0]});
    case PICKLE_STACK_GLOBAL:
        return push_global(m, fx_span_of(top[0]->text), fx_span_of(top[1]->text));
    case PICKLE_BUILD:
        top[0]->attributes = top[1];
        return push(m, top[0]);
    default:
        return push_new(m, (fx_py){FX_PY_CALL,
                                   .text = top[0]->kind == FX_PY_GLOBAL ? top[0]->text : "?",
                                   .argument = top[1]});
    }
}

static fx_status step(machine *m, unsigned opcode)
{
    fx_py **dropped;
    fx_span module;
    switch (opcode) {
    case PICKLE_PROTO:
    case PICKLE_FRAME:
        fx_take(&m->code, opcode == PICKLE_PROTO ? 1 : 8);
        return FX_OK;
    case PICKLE_MARK:
        fx_buf_number(&m->marks, length(&m->stack), sizeof(size_t));
        return fx_buf_check(&m->marks, m->err);
    case PICKLE_POP:
    case PICKLE_POP_MARK:
        return pop(m, opcode == PICKLE_POP ? 1 : since_mark(m), &dropped);

    case PICKLE_NONE:
    case PICKLE_BINFLOAT:
        return push_bytes(m, opcode == PICKLE_NONE ? 0 : 8);
    case PICKLE_SHORT_BINBYTES:
        return push_bytes(m, fx_take_number(&m->code, 1));
    case PICKLE_BINBYTES:
    case PICKLE_BYTEARRAY8:
        return push_bytes(m, fx_take_number(&m->code, opcode == PICKLE_BINBYTES ? 4 : 8));
    case PICKLE_NEWTRUE:
    case PICKLE_NEWFALSE:
        return push_new(m, (fx_py){FX_PY_INT, .number = opcode == PICKLE_NEWTRUE});
    case PICKLE_BININT1:
    case PICKLE_BININT2:
        return push_int(m, opcode == PICKLE_BININT1 ? 1 : 2, false);
    case PICKLE_BININT:
    case PICKLE_LONG1:
        return push_int(m, opcode == PICKLE_BININT ? 4 : fx_take_number(&m->code, 1), true);
    case PICKLE_SHORT_BINSTRING:
    case PICKLE_SHORT_BINUNICODE:
        return push_text(m, 1);
    case PICKLE_BINSTRING:
    case PICKLE_BINUNICODE:
        return push_text(m, 4);

    case PICKLE_EMPTY_TUPLE:
    case PICKLE_EMPTY_LIST:
    case PICKLE_EMPTY_SET:
        return push_new(m, (fx_py){.kind = FX_PY_SEQUENCE});
    case PICKLE_EMPTY_DICT:
        return push_new(m, (fx_py){.kind = FX_PY_DICT});
    case PICKLE_TUPLE1:
    case PICKLE_TUPLE2:
    case PICKLE_TUPLE3:
        return make_tuple(m, opcode - PICKLE_TUPLE1 + 1);
    case PICKLE_TUPLE:
    case PICKLE_FROZENSET:
        return make_tuple(m, since_mark(m));
    case PICKLE_APPEND:
    case PICKLE_APPENDS:
    case PICKLE_ADDITEMS:
        return extend(m, opcode == PICKLE_APPEND ? 1 : since_mark(m), FX_PY_SEQUENCE);
    case PICKLE_SETITEM:
    case PICKLE_SETITEMS:
        return extend(m, opcode == PICKLE_SETITEM ? 2 : since_mark(m), FX_PY_DICT);

    case PICKLE_BINPUT:
    case PICKLE_LONG_BINPUT:
        return remember(m, fx_take_number(&m->code, opcode == PICKLE_BINPUT ? 1 : 4));
    case PICKLE_MEMOIZE:
        return remember(m, length(&m->memo));
    case PICKLE_BINGET:
    case PICKLE_LONG_BINGET:
        return recall(m, fx_take_number(&m->code, opcode == PICKLE_BINGET ? 1 : 4));

    case PICKLE_GLOBAL:
        module = take_line(m);
        return push_global(m, module, take_line(m));
    case PICKLE_STACK_GLOBAL:
    case PICKLE_REDUCE:
    case PICKLE_NEWOBJ:
    case PICKLE_BUILD:
    case PICKLE_BINPERSID:
        return combine(m, opcode);
    default:
        return fx_reject(
            m->err,
            "its pickle has the opcode 0x%02x at its byte %zu, which torch.save does not write",
            opcode, m->size - m->code.left - 1);
    }
}

static fx_status run(machine *m)
{
    fx_py **result;
    FX_TRY(fx_buf_room(&m->stack, 0) ? FX_OK : fx_out_of_memory(m->err));
    for (;;) {
        unsigned opcode = (unsigned)fx_take_number(&m->code, 1);
        if (m->code.overrun)
            return fx_reject(m->err, "its pickle is cut short");
        if (opcode == PICKLE_STOP)
            break;
        FX_TRY(step(m, opcode));
    }
    FX_TRY(pop(m, 1, &result));
    m->pickle->root = result[0];
    return FX_OK;
}

fx_status fx_pickle_read(fx_pickle *pickle, fx_span bytes, fx_arena *arena, fx_error *err)
{
    machine m = {.code = fx_cursor_over(bytes),
                 .size = bytes.size,
                 .arena = arena,
                 .pickle = pickle,
                 .err = err};
    *pickle = (fx_pickle){0};
    fx_status st = run(&m);
    fx_buf_release(&m.stack);
    fx_buf_release(&m.marks);
    fx_buf_release(&m.memo);
    return st;
}
