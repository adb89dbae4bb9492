/* What the parts of the reader of PyTorch checkpoints share. */
#ifndef FX_CORE_FORMATS_TORCH_CHECKPOINT_H
#define FX_CORE_FORMATS_TORCH_CHECKPOINT_H

#include "core/formats/pickle/pickle.h"
#include "core/formats/torch/torch.h"
#include "core/formats/zip/read.h"

typedef struct {
    const char *key;
    uint64_t width; /* Of a value. */
    fx_zip_entry entry;
} fx_storage;

typedef struct {
    fx_model *model;
    const fx_read_options *options;
    fx_arena arena;
    fx_buf code;
    fx_pickle pickle;
    uint64_t array_room;
    size_t note_room;
    fx_module_note *last_note;
    bool big_endian;
    const char *folder;   /* In a zip, all members are in one. */
    fx_storage *storages; /* Before PyTorch 1.6 they follow the pickle. Sorted by key. */
    size_t storage_count;
    fx_error *err;
} fx_torch_file;

/* legacy.c */
bool fx_torch_is_legacy(fx_span head);
fx_status fx_torch_open_legacy(fx_torch_file *c);
fx_storage *fx_torch_legacy_storage(const fx_torch_file *c, const char *key);

/* entries.c */
bool fx_torch_is_tensor(const fx_py *value);
bool fx_torch_is_optimizer(const fx_py *value);
/* From then on, `part` is taken to have no values. */
bool fx_torch_has_values_beside(fx_py *whole, fx_py *part);
/* Notes as the model's moments the storages in the state of every optimizer in the file. */
fx_status fx_torch_find_moments(fx_torch_file *c);
/* True for the globals that fx gives a meaning. It calls none of them. */
bool fx_torch_allows(const char *global);
fx_status fx_torch_add_entry(fx_torch_file *c, const char *name, fx_py *value);

/* module.c. Turns each whole module into the dict that its state_dict() would return. */
fx_status fx_torch_unfold_modules(fx_torch_file *c);

/* notes.c. Only plain data is kept. */
#define FX_EXTRA_STATE "_extra_state"
fx_status fx_torch_keep_extra_state(fx_torch_file *c, const char *name, const fx_py *value,
                                    bool *is_kept);
fx_status fx_torch_keep_metadata(fx_torch_file *c, const fx_py *state);

/* state_dict.c. Adds the entries of the state dict, and notes what else the checkpoint holds. */
fx_status fx_torch_add_state_dict(fx_torch_file *c);

#endif
