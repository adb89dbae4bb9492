/* What `fx model inspect` found out about a model, and the ways to print it. */
#ifndef FX_CLI_MODEL_INSPECT_INSPECTION_H
#define FX_CLI_MODEL_INSPECT_INSPECTION_H

#include "cli/session/session.h"
#include "cli/term/fold.h"
#include "core/measure/statistics.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/rounds/masks/header.h"

typedef struct {
    const fx_model *model;
    const fx_model *shown;           /* The tensors to list, in their order. */
    cli_folding folding;             /* Of those. It has no rows if each is listed. */
    const fx_note *note;             /* Of a difference, unless its key is lacking. */
    fx_mask_header upload;           /* Of a masked upload, likewise. Otherwise it has no sites. */
    const fx_statistics *statistics; /* With --stats: an entry for each that is shown. */
    const uint64_t *small_bins;      /* Likewise, in a table: CLI_SMALL_BINS for each. */
    const fx_tensor *drawn;          /* With --histogram; then the next two are set. */
    fx_statistics drawn_statistics;
    const uint64_t *large_bins;
} cli_inspection;

fx_status cli_print_inspection(const cli_inspection *inspection, fx_error *err);
fx_status cli_print_inspection_json(const cli_inspection *inspection, fx_error *err);
/* A model for each of fx_state_names. Some may be NULL, but not all. */
fx_status cli_print_side_by_side(const fx_model *const models[static 3], fx_error *err);

/* Between text.c and layers.c, which has the rows of a folded model. */
fx_label cli_bits(uint64_t bytes, uint64_t values);
void cli_add_statistics(fx_table *table, const fx_statistics *s, const uint64_t *bins);
void cli_add_layer_statistics(fx_table *table, const cli_inspection *inspection,
                              const cli_row *row);
fx_status cli_print_layers(const cli_folding *folding, fx_error *err);
/* Gives each tensor the range of its row, so that their histograms can be added. */
void cli_share_ranges(const cli_inspection *inspection, fx_statistics *ranges);

/* A line for each of the command's models. */
fx_status cli_print_overview(cli_session *session, fx_error *err);

#endif
