from gatewise.interface.stream import SequenceState, Streamer


class ToyStreamer(Streamer):
    def advance(self, sequences, table, future):
        before = sequences.get((), SequenceState())
        output, memory = self.carry(self.pipeline.inputs(table), before.memory)
        after = SequenceState(count=before.count + len(table), memory=memory)
        return {(): after}, self.pipeline.table(output)
