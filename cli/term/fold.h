/* Folds a long list of tensors into a few rows, by their names: a layer takes one row, and so do
 * all the blocks that differ only in a number. */
#ifndef FX_CLI_TERM_FOLD_H
#define FX_CLI_TERM_FOLD_H

#include "core/model/model.h"

enum { CLI_GLANCE_ROWS = 24 }; /* With a summary, these fit a screen of 40 lines. */

typedef enum { CLI_BY_SIZE, CLI_BY_NAME, CLI_AS_STORED } cli_order;

typedef struct {
    size_t depth; /* The parts of a name that count. Zero takes as many as fit at a glance. */
    cli_order order;
    bool tells_blocks_apart; /* Unless they are too many. */
} cli_fold_style;

typedef struct {
    const fx_tensor *tensor;
    size_t end; /* Of the part of its name that it was last grouped by. */
} cli_member;

typedef struct {
    const char *label; /* Such as "layers.{0..11}". */
    cli_member *members;
    size_t count, repeats;
    uint64_t values, stored_size;
    size_t place;     /* Where the file has it. */
    bool has_weights; /* If so, they speak for the row: see cli_speaks_for. */
    bool has_parts;   /* The rows that follow, each of which `is_part`, divide it. */
    bool is_part;
} cli_row;

typedef struct {
    cli_row *rows;
    size_t count;
} cli_folding;

/* The result lives in the arena. */
fx_status cli_fold(cli_folding *folding, const fx_model *model, cli_fold_style style,
                   fx_arena *arena, fx_error *err);

/* False for a counter or a statistic among weights, whose large values would drown theirs. */
static inline bool cli_speaks_for(const cli_row *row, const fx_tensor *tensor)
{
    return tensor->role == FX_ROLE_WEIGHT || !row->has_weights;
}

#endif
