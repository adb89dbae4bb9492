/* Looks into the values of a pickle. */
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/pickle/pickle.h"

/* Marked as visited, so that no walk writes to it. */
static fx_py nothing = {.text = "", .seen = true, .searched = true, .unfolded = true};

bool fx_py_append(fx_py *whole, fx_py *item, fx_arena *arena)
{
    fx_py **grown = fx_arena_grow(arena, whole->items, whole->count, sizeof(fx_py *));
    if (grown) {
        whole->items = grown;
        whole->items[whole->count++] = item;
    }
    return grown;
}

fx_py *fx_py_item(const fx_py *sequence, size_t index)
{
    return sequence && sequence->kind == FX_PY_SEQUENCE && index < sequence->count
               ? sequence->items[index]
               : &nothing;
}

bool fx_py_is_dict(const fx_py *value)
{
    return value->kind == FX_PY_DICT ||
           (value->kind == FX_PY_CALL &&
            fx_word_in(value->text, "collections.OrderedDict collections.defaultdict"));
}

fx_py *fx_py_get(const fx_py *dict, const char *key)
{
    for (size_t i = 0; dict && fx_py_is_dict(dict) && i + 1 < dict->count; i += 2)
        if (fx_streq(dict->items[i]->text, key))
            return dict->items[i + 1];
    return &nothing;
}

fx_span fx_py_span(const fx_py *value)
{
    return value->kind == FX_PY_TEXT || value->kind == FX_PY_BYTES
               ? (fx_span){value->data, (size_t)value->number}
               : fx_span_of("");
}

bool fx_py_sizes(const fx_py *sequence, uint64_t *sizes)
{
    for (size_t i = 0; i < sequence->count && i < FX_MAX_RANK; i++) {
        if (sequence->items[i]->kind != FX_PY_INT || sequence->items[i]->number < 0)
            return false;
        sizes[i] = (uint64_t)sequence->items[i]->number;
    }
    return sequence->kind == FX_PY_SEQUENCE;
}
