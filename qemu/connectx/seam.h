/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* What src/entry.rs gives the glue. */
void model_create(uint16_t lid, int32_t cable, bool prompt);
void model_reset(void);
void model_work(void);
uint64_t model_read(uint64_t offset, uint32_t length);
void model_write(uint64_t offset, uint64_t value, uint32_t length);
uint32_t model_read_config(uint32_t offset, uint32_t length, uint32_t otherwise);
void model_write_config(uint32_t offset, uint32_t value);

/* What the glue gives src/bus.rs. */
bool glue_dma_read(uint64_t address, uint8_t *to, size_t length);
bool glue_dma_write(uint64_t address, const uint8_t *from, size_t length);
uint32_t glue_vectors(void);
void glue_interrupt(uint32_t vector);
uint64_t glue_now(void);
void glue_work_soon(void);
void glue_work_at(uint64_t time);
void glue_watch_cable(bool reading, bool writing);
