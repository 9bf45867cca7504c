// @ts-check
// WebAssembly memories, each of which V8 surrounds with gigabytes of guard pages.

// (module (memory (export "m") 1)
//   (func (export "f") (param i32) (result i32) (i32.load (local.get 0))))
const code = new Uint8Array([
  0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0,
  1, 6, 1, 0x60, 1, 0x7f, 1, 0x7f,
  3, 2, 1, 0,
  5, 3, 1, 0, 1,
  7, 9, 2, 1, 0x6d, 2, 0, 1, 0x66, 0, 0,
  10, 9, 1, 7, 0, 0x20, 0, 0x28, 2, 0, 0x0b,
]);

async function main() {
  for (let index = 0; index < 3; index++) {
    const { instance } = await WebAssembly.instantiate(code);
    const memory = /** @type {WebAssembly.Memory} */ (instance.exports.m);
    const load = /** @type {(address: number) => number} */ (instance.exports.f);
    memory.grow(255);
    new Int32Array(memory.buffer).fill(index + 1);
    console.log("loaded", load(memory.buffer.byteLength - 4));
    try {
      load(memory.buffer.byteLength);
    } catch (error) {
      console.log("past the end:", error instanceof WebAssembly.RuntimeError);
    }
  }
  await new Promise((resolve) => setTimeout(resolve, 20));
  console.log("a timer fired");
}

main();
