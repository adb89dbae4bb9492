/* What the files of this reader share. */
#ifndef FX_CORE_FORMATS_DISTCP_PARTS_H
#define FX_CORE_FORMATS_DISTCP_PARTS_H

#include "core/formats/distcp/distcp.h"
#include "core/formats/pickle/pickle.h"

/* The model's state is a list of these. */
typedef struct fx_distcp_file {
    const char *path;
    fx_input input;
    struct fx_distcp_file *next;
} fx_distcp_file;

typedef struct {
    const uint64_t *corner, *shape;
    const fx_distcp_file *file;
    fx_extent place;
} fx_distcp_box;

/* A tensor's `detail`. The boxes hold each of its values once, and none is empty. */
typedef struct {
    size_t count;
    fx_distcp_box boxes[];
} fx_distcp_tiling;

/* One leaf of the nested dicts that were saved. */
typedef struct {
    const char *name;   /* Its whole path, with dots. */
    const char *dict;   /* The path of the dict that it was in. Empty for the outermost. */
    const char *key;    /* Its name in the model, or NULL if it is no part of that. */
    const fx_py *value; /* Its description. */
    bool is_tensor, is_weight;
} fx_distcp_item;

/* choose.c. Sets the keys, and notes what else the checkpoint holds. */
fx_status fx_distcp_choose(fx_model *model, fx_distcp_item *items, size_t count, const char *select,
                           fx_error *err);

/* boxes.c */
extern const fx_model_class fx_distcp_model;
fx_status fx_distcp_check_tiling(const fx_tensor *tensor, fx_error *err);

#endif
