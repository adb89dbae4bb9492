/* What a folder says that the numbers of its classes or tokens stand for, whichever of its files
 * says it, and however that is laid out. */
#ifndef FX_CORE_FORMATS_SHARDS_LEGEND_H
#define FX_CORE_FORMATS_SHARDS_LEGEND_H

#include "core/base/json.h"

/* A config has its labels twice, and a program may have set and used only label2id. */
typedef enum { FX_LEGEND_LABELS, FX_LEGEND_LABEL_IDS, FX_LEGEND_TOKENS } fx_legend_kind;
#define FX_LEGEND_KINDS (FX_LEGEND_TOKENS + 1)

/* Starts as {0}. */
typedef struct {
    json_t *names; /* Texts, by their numbers in decimal. */
    bool is_whole; /* A number that it lacks stands for nothing. */
} fx_legend;

const char *fx_legend_noun(fx_legend_kind kind);
/* Of the files that the legend would be read from. */
fx_status fx_legend_hash(uint64_t *hash, const char *folder, fx_legend_kind kind, fx_error *err);
/* Release the legend even after a failure. */
fx_status fx_legend_read(fx_legend *legend, const char *folder, fx_legend_kind kind, fx_error *err);
/* Adds what one file says. Its text is spoilt. */
fx_status fx_legend_take(fx_legend *legend, fx_legend_kind kind, const char *file, fx_buf *text,
                         fx_error *err);
void fx_legend_release(fx_legend *legend);

#endif
