/* The operands of each opcode, for protocols 0 to 5. */
#include "core/formats/pickle/tokens.h"

#include "core/base/limits.h"
#include "core/formats/pickle/opcodes.h"

typedef enum { UNKNOWN, NOTHING, LINE, TWO_LINES, FIXED, COUNTED } operand_form;
typedef enum { RESHUFFLES, REFERS, CREATES, EFFECT_COUNT } stack_effect;

static const struct {
    operand_form form;
    stack_effect effect;
    unsigned width; /* Of the operand, or of its count. */
} opcodes[UINT8_MAX + 1] = {
    [PICKLE_STOP] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_POP] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_POP_MARK] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_APPEND] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_APPENDS] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_ADDITEMS] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_SETITEM] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_SETITEMS] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_BUILD] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_MEMOIZE] = {NOTHING, RESHUFFLES, 0},
    [PICKLE_MARK] = {NOTHING, REFERS, 0},
    [PICKLE_DUP] = {NOTHING, REFERS, 0},
    [PICKLE_NONE] = {NOTHING, CREATES, 0},
    [PICKLE_NEWTRUE] = {NOTHING, CREATES, 0},
    [PICKLE_NEWFALSE] = {NOTHING, CREATES, 0},
    [PICKLE_EMPTY_TUPLE] = {NOTHING, CREATES, 0},
    [PICKLE_EMPTY_LIST] = {NOTHING, CREATES, 0},
    [PICKLE_EMPTY_SET] = {NOTHING, CREATES, 0},
    [PICKLE_EMPTY_DICT] = {NOTHING, CREATES, 0},
    [PICKLE_TUPLE] = {NOTHING, CREATES, 0},
    [PICKLE_TUPLE1] = {NOTHING, CREATES, 0},
    [PICKLE_TUPLE2] = {NOTHING, CREATES, 0},
    [PICKLE_TUPLE3] = {NOTHING, CREATES, 0},
    [PICKLE_LIST] = {NOTHING, CREATES, 0},
    [PICKLE_DICT] = {NOTHING, CREATES, 0},
    [PICKLE_FROZENSET] = {NOTHING, CREATES, 0},
    [PICKLE_STACK_GLOBAL] = {NOTHING, CREATES, 0},
    [PICKLE_REDUCE] = {NOTHING, CREATES, 0},
    [PICKLE_NEWOBJ] = {NOTHING, CREATES, 0},
    [PICKLE_NEWOBJ_EX] = {NOTHING, CREATES, 0},
    [PICKLE_OBJ] = {NOTHING, CREATES, 0},
    [PICKLE_BINPERSID] = {NOTHING, CREATES, 0},
    [PICKLE_INT] = {LINE, CREATES, 0},
    [PICKLE_LONG] = {LINE, CREATES, 0},
    [PICKLE_FLOAT] = {LINE, CREATES, 0},
    [PICKLE_STRING] = {LINE, CREATES, 0},
    [PICKLE_UNICODE] = {LINE, CREATES, 0},
    [PICKLE_PERSID] = {LINE, CREATES, 0},
    [PICKLE_GET] = {LINE, REFERS, 0},
    [PICKLE_PUT] = {LINE, RESHUFFLES, 0},
    [PICKLE_GLOBAL] = {TWO_LINES, CREATES, 0},
    [PICKLE_INST] = {TWO_LINES, CREATES, 0},
    [PICKLE_PROTO] = {FIXED, RESHUFFLES, 1},
    [PICKLE_FRAME] = {FIXED, RESHUFFLES, 8},
    [PICKLE_BINPUT] = {FIXED, RESHUFFLES, 1},
    [PICKLE_LONG_BINPUT] = {FIXED, RESHUFFLES, 4},
    [PICKLE_BINGET] = {FIXED, REFERS, 1},
    [PICKLE_LONG_BINGET] = {FIXED, REFERS, 4},
    [PICKLE_BININT1] = {FIXED, CREATES, 1},
    [PICKLE_BININT2] = {FIXED, CREATES, 2},
    [PICKLE_BININT] = {FIXED, CREATES, 4},
    [PICKLE_BINFLOAT] = {FIXED, CREATES, 8},
    [PICKLE_LONG1] = {COUNTED, CREATES, 1},
    [PICKLE_LONG4] = {COUNTED, CREATES, 4},
    [PICKLE_SHORT_BINSTRING] = {COUNTED, CREATES, 1},
    [PICKLE_BINSTRING] = {COUNTED, CREATES, 4},
    [PICKLE_SHORT_BINUNICODE] = {COUNTED, CREATES, 1},
    [PICKLE_BINUNICODE] = {COUNTED, CREATES, 4},
    [PICKLE_BINUNICODE8] = {COUNTED, CREATES, 8},
    [PICKLE_SHORT_BINBYTES] = {COUNTED, CREATES, 1},
    [PICKLE_BINBYTES] = {COUNTED, CREATES, 4},
    [PICKLE_BINBYTES8] = {COUNTED, CREATES, 8},
    [PICKLE_BYTEARRAY8] = {COUNTED, CREATES, 8},
};

static fx_span take_line(fx_cursor *code)
{
    const uint8_t *end = code->left ? memchr(code->data, '\n', code->left) : NULL;
    fx_span line = fx_take(code, end ? (size_t)(end - code->data) : SIZE_MAX);
    fx_take(code, 1);
    return line;
}

bool fx_pickle_next(fx_cursor *code, fx_pickle_token *token)
{
    *token = (fx_pickle_token){.opcode = (uint8_t)fx_take_number(code, 1)};
    operand_form form = opcodes[token->opcode].form;
    unsigned width = opcodes[token->opcode].width;
    if (form == LINE || form == TWO_LINES)
        token->operand = take_line(code);
    else
        token->operand = fx_take(code, form == COUNTED ? fx_take_number(code, width) : width);
    if (form == TWO_LINES)
        token->second = take_line(code);
    return form != UNKNOWN;
}

fx_status fx_pickle_measure(fx_span bytes, size_t *size, fx_error *err)
{
    fx_cursor code = fx_cursor_over(bytes);
    size_t counts[EFFECT_COUNT] = {0};
    *size = 0;
    for (fx_pickle_token token = {0}; token.opcode != PICKLE_STOP;) {
        bool is_known = fx_pickle_next(&code, &token);
        if (code.overrun)
            return FX_OK;
        if (!is_known)
            return fx_reject(
                err,
                "its pickle has the opcode 0x%02x at its byte %zu, which torch.save does not write",
                token.opcode, bytes.size - code.left - 1);
        stack_effect effect = opcodes[token.opcode].effect;
        if (++counts[effect] > (size_t)FX_MAX_PICKLE_VALUES * (effect == RESHUFFLES ? 2 : 1))
            return fx_fail_with_hint(err, FX_ERR_DATA, "save only its state dict in Python",
                                     "its pickle has more than the limit of %d values",
                                     FX_MAX_PICKLE_VALUES);
    }
    *size = bytes.size - code.left;
    return FX_OK;
}
