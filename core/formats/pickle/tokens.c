/* The operands of each opcode, for protocols 0 to 5. */
#include "core/formats/pickle/tokens.h"

#include "core/base/limits.h"

typedef enum { UNKNOWN, NOTHING, LINE, TWO_LINES, FIXED, COUNTED } operand_form;
typedef enum { RESHUFFLES, REFERS, CREATES, EFFECT_COUNT } stack_effect;

static const struct {
    operand_form form;
    stack_effect effect;
    unsigned width; /* Of the operand, or of its count. */
} opcodes[UINT8_MAX + 1] = {
#define DESCRIBE(name, code, ...) [code] = {__VA_ARGS__},
    FX_PICKLE_OPCODES(DESCRIBE)};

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
