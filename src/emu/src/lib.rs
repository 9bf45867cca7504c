//! An emulator of the SGX2 processor and its Linux driver.
