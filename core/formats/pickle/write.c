/* The instructions that make one value. */
#include "core/formats/pickle/write.h"

#include "core/base/limits.h"
#include "core/base/text.h"

void fx_pickle_opcode(fx_buf *pickle, unsigned opcode)
{
    fx_buf_number(pickle, opcode, 1);
}

void fx_pickle_int(fx_buf *pickle, int64_t value)
{
    uint64_t bits = (uint64_t)value;
    size_t width = bits <= UINT8_MAX ? 1 : bits <= INT32_MAX ? 4 : 8;
    fx_pickle_opcode(pickle, width == 1   ? PICKLE_BININT1
                             : width == 4 ? PICKLE_BININT
                                          : PICKLE_LONG1);
    if (width == 8)
        fx_buf_number(pickle, width, 1);
    fx_buf_number(pickle, bits, width);
}

void fx_pickle_text(fx_buf *pickle, const char *text)
{
    fx_pickle_opcode(pickle, PICKLE_BINUNICODE);
    fx_buf_number(pickle, strlen(text), 4);
    fx_buf_puts(pickle, text);
}

void fx_pickle_global(fx_buf *pickle, const char *module, const char *name)
{
    fx_buf_printf(pickle, "%c%s\n%s\n", PICKLE_GLOBAL, module, name);
}

void fx_pickle_ordered_dict(fx_buf *pickle)
{
    fx_pickle_global(pickle, "collections", "OrderedDict");
    fx_pickle_opcode(pickle, PICKLE_EMPTY_TUPLE);
    fx_pickle_opcode(pickle, PICKLE_REDUCE);
}

static bool put_value(fx_buf *pickle, const fx_py *value, size_t limit, int depth);

static bool put_items(fx_buf *pickle, const fx_py *whole, unsigned closing, size_t limit, int depth)
{
    fx_pickle_opcode(pickle, PICKLE_MARK);
    for (size_t i = 0; i < whole->count; i++)
        if (!put_value(pickle, whole->items[i], limit, depth + 1))
            return false;
    fx_pickle_opcode(pickle, closing);
    return true;
}

static bool put_value(fx_buf *pickle, const fx_py *value, size_t limit, int depth)
{
    if (depth > FX_MAX_NESTING || pickle->size > limit || pickle->failed || value->attributes)
        return false;
    switch (value->opcode) {
    case PICKLE_NONE:
    case PICKLE_NEWTRUE:
    case PICKLE_NEWFALSE:
        fx_pickle_opcode(pickle, value->opcode);
        return true;
    case PICKLE_BINFLOAT:
        fx_pickle_opcode(pickle, value->opcode);
        fx_buf_number(pickle, (uint64_t)value->number, sizeof(double));
        return true;
    case PICKLE_EMPTY_TUPLE:
    case PICKLE_TUPLE:
    case PICKLE_TUPLE1:
    case PICKLE_TUPLE2:
    case PICKLE_TUPLE3:
        return put_items(pickle, value, PICKLE_TUPLE, limit, depth);
    case PICKLE_EMPTY_LIST:
        fx_pickle_opcode(pickle, value->opcode);
        return put_items(pickle, value, PICKLE_APPENDS, limit, depth);
    case PICKLE_EMPTY_DICT:
        fx_pickle_opcode(pickle, value->opcode);
        return put_items(pickle, value, PICKLE_SETITEMS, limit, depth);
    case PICKLE_REDUCE:
        fx_pickle_ordered_dict(pickle);
        return fx_streq(value->text, "collections.OrderedDict") && value->count % 2 == 0 &&
               put_items(pickle, value, PICKLE_SETITEMS, limit, depth);
    case PICKLE_INT: /* Before protocol 2 these may be bools, or too large to have been read. */
    case PICKLE_LONG:
        return false;
    default:
        if (value->kind == FX_PY_INT)
            fx_pickle_int(pickle, value->number);
        else if (value->kind == FX_PY_TEXT)
            fx_pickle_text(pickle, value->text);
        return value->kind == FX_PY_INT || value->kind == FX_PY_TEXT;
    }
}

bool fx_pickle_plain(fx_buf *pickle, const fx_py *value, size_t limit)
{
    return put_value(pickle, value, limit, 0);
}
